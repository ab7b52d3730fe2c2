"""What changed between two reports."""

from collections.abc import Iterator

from conformance.harness.results.report import Report
from conformance.harness.results.text import printable
from conformance.harness.results.verdicts import Verdict


def changes(old: Report, new: Report) -> dict[str, list[str]]:
    """A line for each case whose verdict changed, under its kind of change."""
    before, after = ({(r.case, r.target): r for r in report.results} for report in (old, new))
    groups: dict[str, list[str]] = {"Worse": [], "Better": [], "Skipped in one": [], "Only in the first": []}
    groups["Only in the second"] = []
    for key in sorted(before.keys() | after.keys()):
        was, now = before.get(key), after.get(key)
        if was and now and was.verdict == now.verdict:
            continue
        if not was or not now:
            kind, text = ("Only in the first", was.verdict) if was else ("Only in the second", after[key].verdict)
            line = str(text)
        else:
            kind = "Worse" if now.verdict.severity > was.verdict.severity else "Better"
            kind = "Skipped in one" if Verdict.SKIPPED in (was.verdict, now.verdict) else kind
            line = f"{was.verdict} -> {now.verdict}  {now.message.partition(chr(10))[0]}".rstrip()
        groups[kind].append(printable(f"{key[0]} on {key[1]}: {line}"))
    return {kind: lines for kind, lines in groups.items() if lines}


def changed_settings(old: Report, new: Report) -> Iterator[str]:
    before, after = (
        {
            **report.environment.packages,
            **report.environment.model_dump(exclude={"packages"}),
            **report.model_dump(mode="json", include={"version", "level", "seed", "shims", "complete"}),
        }
        for report in (old, new)
    )
    for name in dict.fromkeys([*before, *after]):
        if before.get(name) != after.get(name):
            yield printable(f"{name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}")
