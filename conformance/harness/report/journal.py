"""The journal of an unfinished run: a line that tells the run, and then a line for each result as it comes."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from conformance.harness.core.errors import UsageError
from conformance.harness.report.report import Result
from conformance.harness.system.files import not_ours, write_atomically

NAME = "journal.jsonl"


class Heading(BaseModel):
    format: Literal[1] = 1
    settings: dict[str, Any]  # those that were given
    folder: Path  # what their paths are relative to
    selected: list[tuple[str, str]] | None = None  # the cases and targets, if pytest left some of the plan's out
    facts: dict[str, Any]  # all that must be the same for the run to go on, by a name that a message can use


class Journal:
    """Open for more results. It takes the place of any other journal in its folder."""

    def __init__(self, folder: Path, heading: Heading, results: list[Result]) -> None:
        self._path = folder / NAME
        if self._path.is_file() and self._path.stat().st_size:
            try:
                read_journal(folder)
            except UsageError as error:
                raise not_ours(self._path) from error
        write_atomically(self._path, "".join(f"{line.model_dump_json()}\n" for line in (heading, *results)))
        self._file = self._path.open("ab", buffering=0)

    def add(self, result: Result) -> None:
        try:
            self._file.write(f"{result.model_dump_json()}\n".encode())
        except OSError as error:
            raise UsageError(f"Cannot write {self._path}: {error.strerror}.") from error

    def close(self, remove: bool) -> None:
        self._file.close()
        if remove:
            self._path.unlink(missing_ok=True)


def read_journal(folder: Path) -> tuple[Heading, list[Result]]:
    """A line that was cut short is left out, and so its case runs again."""
    path = folder / NAME
    if not path.is_file():
        raise UsageError(f"There is no unfinished run in {folder}. Give its folder with --out, or leave out --resume.")
    try:
        lines, results = path.read_bytes().strip().splitlines() or [b""], []
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        heading = Heading.model_validate_json(lines[0].decode("utf-8-sig"))
    except ValueError as error:
        raise UsageError(
            f"{path} is damaged, or is not from this version. Remove it, and run again without --resume."
        ) from error
    for line in lines[1:]:
        with suppress(ValueError):
            results.append(Result.model_validate_json(line))
    return heading, results
