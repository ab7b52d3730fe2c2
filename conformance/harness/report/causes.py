"""A report's failures, grouped by what they have in common."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from conformance.harness.core.failure import Kind
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Cause, Report, Result
from conformance.harness.report.rules import Rule, Table, members_at, positions
from conformance.harness.report.splitting import Splitter
from conformance.harness.report.text import gist, known_reason, printable

# A rule speaks for a message only if so much agrees with it.
_NEARLY_ALL = 0.8
_SPLIT = (Verdict.WRONG, Verdict.CRASH, Verdict.TIMEOUT)  # their messages say little about the cause
_SIZE = ("layers", "length", "batch", "input_size", "hidden_size")


def causes_of(report: Report) -> list[Cause]:
    """For each target, the silent failures first, and among equals the largest."""
    found: list[Cause] = []
    for results in report.by_target().values():
        own = _Grouping(report, results).causes()
        found += sorted(own, key=lambda cause: (-cause.verdict.severity, -len(cause.cases)))
    return found


class _Grouping:
    def __init__(self, report: Report, results: list[Result]) -> None:
        self._report, self._results = report, results
        self._table = Table([result.axes for result in results])
        self._passes = members_at([at for at, result in enumerate(results) if result.verdict == Verdict.PASS])

    def causes(self) -> Iterator[Cause]:
        groups: dict[tuple[Verdict, str], list[int]] = defaultdict(list)
        for place, result in enumerate(self._results):
            if result.verdict != Verdict.PASS:
                words = known_reason(result) or ("" if result.verdict in _SPLIT else gist(result))
                groups[result.verdict, words].append(place)
        for (verdict, words), places in groups.items():
            members = members_at(places)
            if not words:
                yield from self._split(members)
                continue
            rule = self._table.best_rule(members, self._passes if verdict.counts_against else 0)
            covers = (rule.members & members).bit_count() >= _NEARLY_ALL * len(places)
            yield self._cause(members, rule if covers else Rule(members), words)

    def _split(self, members: int) -> Iterator[Cause]:
        for group in Splitter(self._table, self._results, self._passes).groups(members):
            results = [self._results[place] for place in positions(group.members)]
            if named := sum(bool(group.diagnosis) and result.diagnosis == group.diagnosis for result in results):
                which = f" in {named} of them" if named < len(results) else ""
                words = f"The results{which} are those of {group.diagnosis}."
            else:
                message, count = Counter(map(gist, results)).most_common(1)[0]
                words = message if count == len(results) else f"In {count} of them: {message}"
            yield self._cause(group.members, group.rule, words)

    def _reach(self, rule: Rule, members: int) -> int:
        """How many of those failures and of the passes the rule holds for."""
        return (rule.members & (members | self._passes)).bit_count()

    def _cause(self, members: int, rule: Rule, words: str) -> Cause:
        results = [self._results[place] for place in positions(members)]
        smallest = min(results, key=_size)
        met, reach = (rule.members & members).bit_count(), self._reach(rule, members)
        # A rule would mislead if it rests on one case, if mostly passes meet it, or if the target never saw the cases.
        tells = rule.conditions and met > 1 and 2 * met >= reach and not all(map(_declared_unsupported, results))
        return Cause(
            target=smallest.target,
            verdict=smallest.verdict,
            summary=printable(f"Where {rule} ({met} of {reach}). {words}" if tells else words),
            cases=[result.case for result in results],
            smallest=smallest.case,
            command=self._report.rerun_command(smallest),
        )


def _declared_unsupported(result: Result) -> bool:
    return result.failure is not None and result.failure.kind == Kind.DECLARED


def _size(result: Result) -> tuple[bool, bool, float, int]:
    sizes = [value for name in _SIZE if isinstance(value := result.axes.get(name), int)]
    return not result.diagnosis, bool(result.program) or not result.scored, math.prod(sizes), len(result.case)
