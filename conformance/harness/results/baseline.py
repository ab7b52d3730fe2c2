"""A vendor's baseline: the verdicts other than `pass` that a run is held to, as a TOML file that diffs well.

One table a target, and one line a case. People's comments stay with their line, or move up to the table's heading when
that line goes. Ours begin with `#:` and are renewed when the verdict changes.
"""

import json
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import tomlkit
from filelock import FileLock
from pydantic import BaseModel, ConfigDict
from tomlkit.items import Comment

from conformance.harness.files import lock_path, read_text, read_toml, validated, write_atomically
from conformance.harness.results.report import Expected, Report, Result
from conformance.harness.results.text import printable
from conformance.harness.results.verdicts import Verdict

_HEADER = "# Known failures of rnn-conformance. `run --update-baseline` rewrites this file, and keeps your comments."
_COMMENT_CHARACTERS = 80
_OURS = "#: "


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    target: dict[str, dict[str, Verdict]] = {}

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        found = validated(cls, read_toml(path), path)
        folded: dict[str, dict[str, Verdict]] = {}
        for name, cases in found.target.items():
            folded.setdefault(name.lower(), {}).update({case.lower(): verdict for case, verdict in cases.items()})
        return cls(target=folded)

    def judge(self, result: Result) -> Result:
        """Any change is a difference: one for the worse is a regression, and one for the better a stale entry."""
        known = self.target.get(result.target.lower(), {}).get(result.case, Verdict.PASS)
        expected = None
        if known != Verdict.PASS:
            stale = result.verdict.severity < known.severity
            reason = "this baseline entry is stale; run with --update-baseline" if stale else "in the baseline"
            expected = Expected(verdict=known, stage=None, reason=reason, from_baseline=True)
        differs = result.verdict not in (known, Verdict.SKIPPED)
        return result.model_copy(update={"expected": expected, "differs": differs})

    def orphans(self, exists: Container[str]) -> list[str]:
        """Entries for cases that the suite does not have."""
        return sorted({case for cases in self.target.values() for case in cases if case not in exists})


@dataclass
class _Line:
    above: list[str] = field(default_factory=list)
    trailing: str = ""
    value: str = ""
    name: str = ""


class _Layout:
    """A baseline file's lines with their comments, by target and case. The empty case is the table's heading."""

    def __init__(self, text: str) -> None:
        self.opening = _Line([_HEADER])
        self.tables: dict[str, dict[str, _Line]] = {}
        self.closing: list[str] = []
        self._walk(tomlkit.parse(text).body, ())

    def _take(self, name: str, comment: str, value: str = "") -> _Line:
        line, self.closing = _Line(self.closing, comment, value, name), []
        return line

    def _walk(self, body: list, path: tuple[str, ...]) -> None:
        for key, item in body:
            if isinstance(item, Comment):
                self.closing.append(item.trivia.comment)
            elif key is None:
                continue
            elif isinstance(item, dict):
                if path:
                    heading = self._take(key.key, item.trivia.comment)  # type: ignore[attr-defined]
                    self.tables.setdefault(key.key.lower(), {"": heading})
                inner = item.value.body  # type: ignore[attr-defined]
                self._walk(inner, (*path, key.key.lower()))
            elif path:
                self.tables[path[-1]][key.key.lower()] = self._take(key.key, item.trivia.comment, item.lower())
            else:
                self.opening = self._take("format", item.trivia.comment)

    def record(self, result: Result) -> None:
        lines = self.tables.setdefault(result.target.lower(), {"": _Line(name=result.target)})
        old = lines.get(result.case, _Line())
        if old.value == result.verdict or result.verdict == Verdict.SKIPPED:
            return
        theirs = "" if old.trailing.startswith(_OURS) else old.trailing
        if result.verdict == Verdict.PASS:
            lines.pop(result.case, None)
            lines[""].above += old.above + [old.trailing] * bool(theirs)
            return
        note = printable(result.message.partition("\n")[0])[:_COMMENT_CHARACTERS].rstrip()
        lines[result.case] = _Line(old.above, theirs or f"{_OURS}{note}", result.verdict)

    def __str__(self) -> str:
        def shown(line: _Line, text: str) -> list[str]:
            return [*line.above, f"{text}  {line.trailing}".rstrip()]

        out = shown(self.opening, "format = 1")
        for _, lines in sorted(self.tables.items()):
            out += ["", *shown(lines[""], f"[target.{_quoted(lines[''].name)}]")]
            for case in sorted(filter(None, lines)):
                out += shown(lines[case], f'{_quoted(case)} = "{lines[case].value}"')
        return "\n".join(out + self.closing) + "\n"


def _quoted(key: str) -> str:
    return json.dumps(key, ensure_ascii=False).replace("\x7f", "\\u007f")


def update_baseline(path: Path, report: Report) -> None:
    """Record this run's verdicts. Entries for what it did not run stay. Runs that share the file take turns."""
    with FileLock(lock_path(path)):
        if path.exists():
            Baseline.read(path)
        layout = _Layout(read_text(path) if path.exists() else "")
        for result in report.results:
            layout.record(result)
        write_atomically(path, str(layout))
