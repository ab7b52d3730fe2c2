"""The `list` command."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

from typer import Argument

from conformance.harness.cli import options
from conformance.harness.errors import UsageError


class Things(StrEnum):
    CASES = "cases"
    TARGETS = "targets"
    SHIMS = "shims"


def list_things(
    what: Annotated[Things, Argument(case_sensitive=False)],
    target: options.Targets = None,
    shim: options.Shims = None,
    case: options.Cases = None,
    level: options.LevelName = None,
) -> None:
    """Show what exists, and why something is unavailable. Cases are those of the full level unless one is given."""
    from conformance.harness.results.text import printable

    listings = {
        Things.CASES: _cases(target, case, level),
        Things.TARGETS: _targets(target or []),
        Things.SHIMS: _shims(shim or []),
    }
    print("\n".join(map(printable, listings[what])))


def _cases(target: list[str] | None, case: list[str] | None, level: str | None) -> Iterator[str]:
    from conformance.harness.planning.selection import choose_targets, plan
    from conformance.harness.planning.settings import Settings

    settings = Settings.parse(target=target, case=case, level=level or "full")
    yield from dict.fromkeys(job.case for job in plan(settings, choose_targets(settings)))


def _targets(references: list[str]) -> Iterator[str]:
    from conformance.harness.targets.registry import BUILTIN, by_name, resolve

    for reference in references or [*BUILTIN, *by_name()]:
        try:
            reason = resolve(reference).unavailable()
        except UsageError as error:
            if references:
                raise
            reason = str(error)
        yield f"{reference:20} {f'unavailable: {reason}' if reason else 'available'}"


def _shims(references: list[str]) -> Iterator[str]:
    from conformance import shims

    for shim in shims.resolve(*(references or shims.available())):
        needs = f"; needs {', '.join(shim.needs)}" if shim.needs else ""
        yield f"{shim.name:12} {'needed' if shim.has_fault() else 'not needed'} on this torch: {shim.fault}{needs}"
