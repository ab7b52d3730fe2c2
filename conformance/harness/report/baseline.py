"""A vendor's baseline: the verdicts other than `pass` that a run is held to, as a TOML file that diffs well.

One table a target, and one line a case. People's comments stay with their line, or move up to the table's heading when
that line goes. Ours begin with `#:` and are renewed when the verdict changes.
"""

import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import tomlkit
from pydantic import BaseModel, ConfigDict, Field
from tomlkit.items import Comment, Item, KeyType, SingleKey, Table, Trivia

from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Level, Verdict
from conformance.harness.report.editions import CURRENT, edition_of
from conformance.harness.report.report import KnownFailure, Report, Result
from conformance.harness.report.text import printable
from conformance.harness.system.files import (
    is_stream,
    read_text,
    read_toml,
    turn_to_update,
    validated,
    write_atomically,
)

_HEADER = "# Known failures of rnn-conformance. `run --update-baseline` rewrites this file, and keeps your comments."
_OURS = "#: "


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    edition: int = Field(default=1, ge=1, strict=True)
    level: Level | None = None  # the highest that it was recorded at, if that is known
    target: dict[str, dict[str, Verdict]] = {}

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        data = read_toml(path)
        if isinstance(edition := data.get("edition"), int) and edition > CURRENT:
            raise UsageError(f"{path} is of edition {edition}, newer than our {CURRENT}. Upgrade rnn-conformance.")
        found = validated(cls, data or {"edition": CURRENT}, path)  # an empty file is a new baseline
        folded: dict[str, dict[str, Verdict]] = {}
        for name, cases in found.target.items():
            folded.setdefault(name.lower(), {}).update({case.lower(): verdict for case, verdict in cases.items()})
        return cls(edition=found.edition, level=found.level, target=folded)

    def judge(self, result: Result, shimmed: bool = False) -> Result:
        """Any change is a difference: one for the worse is a regression, and one for the better a stale entry.

        The failure of a case that came after this baseline's edition, and has no entry, is only new. So is the verdict
        of a repaired artifact that this edition did not have, unless the run itself is `shimmed`.
        """
        entries = self.target.get(result.target.lower(), {})
        known = entries.get(result.case, Verdict.PASS)
        expected = None
        if known != Verdict.PASS:
            stale = result.verdict.severity < known.severity
            reason = "this baseline entry is stale; run with --update-baseline" if stale else "in the baseline"
            expected = KnownFailure(verdict=known, stage=None, reason=reason, from_baseline=True)
        changed = result.verdict not in (known, Verdict.SKIPPED)
        repair = not shimmed and result.is_first_repair(self.edition, entries.get(result.case))
        new = changed and (repair or (result.case not in entries and edition_of(result.case) > self.edition))
        expected = None if new else expected
        return result.model_copy(update={"expected": expected, "differs": changed and not new, "new": new})

    def orphans(self, exists: Callable[[str], bool]) -> list[str]:
        """Entries for cases that the suite does not have."""
        return sorted({case for cases in self.target.values() for case in cases if not exists(case)})

    def covered_by(self, report: Report) -> bool:
        """Whether this is a whole run, with a verdict for each of our targets and entries."""
        judged = defaultdict(set)
        for result in report.results:
            if result.verdict != Verdict.SKIPPED:
                judged[result.target.lower()].add(result.case)
        whole = not report.filtered and not report.why_partial()
        return whole and all(name in judged and cases.keys() <= judged[name] for name, cases in self.target.items())


@dataclass
class _Comments:
    above: list[str] = field(default_factory=list)
    trailing: str = ""

    @property
    def theirs(self) -> str:
        return "" if self.trailing.startswith(_OURS) else self.trailing


def _statements(text: str) -> Iterator[str]:
    """Each heading, pair or comment of valid TOML. Alone, it shows which key a comment is on, however it is spelled."""
    pending = ""
    for line in text.split("\n"):
        pending += f"{line}\n"
        try:
            tomllib.loads(pending)
        except tomllib.TOMLDecodeError:
            continue  # a string of several lines
        yield pending.strip()
        pending = ""


class _Editor:
    """A baseline, with the comments of its file by their lower-case key, such as ("target", "acme")."""

    def __init__(self, baseline: Baseline, text: str) -> None:
        self.baseline = baseline
        self.names = {name.lower(): name for name in tomllib.loads(text).get("target", {})}
        self.comments: dict[tuple[str, ...], _Comments] = defaultdict(_Comments)
        self.closing: list[str] = []
        table: tuple[str, ...] = ()
        for statement in filter(None, _statements(text)):
            if statement.startswith("#"):
                self.closing.append(statement)
                continue
            item: Any = tomlkit.parse(statement)
            key = () if statement.startswith("[") else table
            while isinstance(item, tomlkit.TOMLDocument | Table) and item:
                ((part, item),) = item.items()
                key = (*key, part.lower())
            table = key if statement.startswith("[") else table
            line = self.comments[key]
            if line.trailing:
                line.above.append(line.trailing)
            line.above += self.closing
            line.trailing, self.closing = item.trivia.comment.rstrip(), []
        self.comments.setdefault(("format",), _Comments([_HEADER]))

    def remove(self, name: str, case: str) -> None:
        self.baseline.target[name].pop(case, None)
        line = self.comments.pop(("target", name, case), _Comments())
        self.comments["target", name].above += [*line.above, line.theirs] if line.theirs else line.above

    def record(self, result: Result, shimmed: bool) -> None:
        name = result.target.lower()
        self.names.setdefault(name, result.target)
        entries = self.baseline.target.setdefault(name, {})
        if result.verdict in (entries.get(result.case), Verdict.SKIPPED):
            return
        if result.verdict == Verdict.PASS:
            self.remove(name, result.case)
            repair = not shimmed and result.is_first_repair(self.baseline.edition, None)
            if repair or edition_of(result.case) > self.baseline.edition:  # or its later failure would be only `new`
                entries[result.case] = Verdict.PASS
            return
        entries[result.case] = result.verdict
        line = self.comments["target", name, result.case]
        note = printable(result.message.partition("\n")[0])
        line.trailing = line.theirs or f"{_OURS}{note}"

    def _commented(self, parent: tomlkit.TOMLDocument | Table, item: Item, *key: str) -> Item:
        """`item` with its comment, once those that go above it are in `parent`."""
        line = self.comments[key]
        for comment in line.above:
            parent.add(Comment(Trivia(comment=comment)))
        if line.trailing:
            item.trivia.comment_ws, item.trivia.comment = "  ", line.trailing.rstrip()
        return item

    def _sections(self) -> Iterator[tomlkit.TOMLDocument]:
        opening = tomlkit.document()
        for key, number in self.baseline.model_dump(include={"format", "edition"}).items():
            if number > 1 or (key,) in self.comments:
                opening.add(key, self._commented(opening, tomlkit.integer(number), key))
        if level := self.baseline.level:
            opening.add("level", self._commented(opening, tomlkit.string(level.value), "level"))
        yield opening
        if self.comments["target",] != _Comments():
            section = tomlkit.document()
            section.add("target", heading := self._commented(section, tomlkit.table(False), "target"))
            heading.trivia.indent = ""
            yield section
        for name, entries in sorted(self.baseline.target.items()):
            section, outer, table = tomlkit.document(), tomlkit.table(True), tomlkit.table(False)
            for case, verdict in sorted(entries.items()):
                table.add(_quoted(case), self._commented(table, tomlkit.string(verdict.value), "target", name, case))
            outer.add(_quoted(self.names[name]), self._commented(section, table, "target", name))
            section.add("target", outer)
            outer.trivia.indent = table.trivia.indent = ""  # tomlkit would part a heading from the comments above it
            yield section

    def __str__(self) -> str:
        return "\n".join(map(tomlkit.dumps, self._sections())) + "".join(f"{line}\n" for line in self.closing)


def _quoted(key: str) -> SingleKey:
    return SingleKey(key, KeyType.Basic)


def update_baseline(path: Path, report: Report, exists: Callable[[str], bool] = lambda case: True) -> None:
    """Record this run's verdicts. Entries for what it did not run stay, if their case exists. Updaters take turns."""
    if is_stream(path):
        raise UsageError(f"Cannot update the baseline {path}: it is a pipe or a device.")
    with turn_to_update(path):
        baseline, text = (Baseline.read(path), read_text(path)) if path.exists() else (Baseline(), "")
        editor = _Editor(baseline, text)
        if not tomllib.loads(text):  # a new one
            baseline.edition, baseline.level = report.edition, report.level
        elif not report.filtered and report.level.rank > (baseline.level or Level.SMOKE).rank:
            baseline.level = report.level  # never smoke, since one that names no level may be of any
        for name, entries in baseline.target.items():
            for case in [case for case in entries if not exists(case)]:
                editor.remove(name, case)
        if baseline.covered_by(report):
            baseline.edition = max(baseline.edition, report.edition)
            for name, entries in baseline.target.items():
                for case in [case for case, verdict in entries.items() if verdict == Verdict.PASS]:
                    editor.remove(name, case)
        for result in report.results:
            editor.record(result, bool(report.shims))
        write_atomically(path, str(editor))
