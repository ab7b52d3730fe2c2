"""What changed between two reports."""

from collections.abc import Iterator

from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.editions import edition_of
from conformance.harness.report.report import Report, Result
from conformance.harness.report.text import printable


def _additions(old: Report, new: Report) -> dict[tuple[str, str], Result]:
    """The results, in the report of the newer edition, of cases that the other's edition lacks."""
    earlier, later = sorted((old, new), key=lambda report: report.edition)
    shared = {(r.case, r.target) for r in earlier.results}
    added = {(r.case, r.target): r for r in later.results if earlier.edition < edition_of(r.case) <= later.edition}
    return {key: result for key, result in added.items() if key not in shared}


def _repairs(old: Report, new: Report) -> dict[tuple[str, str], Result]:
    """The results, in the report of the newer edition, that differ because a repaired artifact ran too."""
    earlier, later = sorted((old, new), key=lambda report: report.edition)
    if later.shims or earlier.edition == later.edition:
        return {}
    before = {(r.case, r.target): r.verdict for r in earlier.results}
    return {
        key: result
        for result in later.results
        if (was := before.get(key := (result.case, result.target), result.verdict)) != result.verdict
        and result.is_first_repair(earlier.edition, None if was == Verdict.PASS else was)
    }


def additions(old: Report, new: Report) -> dict[str, list[str]]:
    """A line for each verdict that only the newer edition can give, under its heading. None of them is a change."""
    edition = max(old.edition, new.edition)
    groups = {
        f"Only in edition {edition}": _additions(old, new),
        f"New in edition {edition}, from a repaired artifact": _repairs(old, new),
    }
    return {
        heading: [printable(f"{case} on {target}: {found[case, target].verdict}") for case, target in sorted(found)]
        for heading, found in groups.items()
        if found
    }


def changes(old: Report, new: Report) -> dict[str, list[str]]:
    """A line for each case whose verdict changed, under its kind of change."""
    before, after = ({(r.case, r.target): r for r in report.results} for report in (old, new))
    groups: dict[str, list[str]] = {"Worse": [], "Better": [], "Skipped in one": [], "Only in the first": []}
    groups["Only in the second"] = []
    for key in sorted((before.keys() | after.keys()) - _additions(old, new).keys() - _repairs(old, new).keys()):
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
            **report.model_dump(mode="json", include={"version", "edition", "level", "seed", "shims", "complete"}),
        }
        for report in (old, new)
    )
    for name in dict.fromkeys([*before, *after]):
        if before.get(name) != after.get(name):
            yield printable(f"{name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}")
