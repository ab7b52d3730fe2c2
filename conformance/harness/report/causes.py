"""A report's failures, grouped so that each cause is one bug."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from conformance.harness.core.failure import Kind
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.bugs import Bug, Form, bugs_among
from conformance.harness.report.neighbours import Rule, Table
from conformance.harness.report.report import Cause, Report, Result
from conformance.harness.report.text import HISTORIES, gist, known_reason, needs_in_words, place_in_words, printable

# A rule speaks for a message only if so much agrees with it.
_NEARLY_ALL = 0.8
_SPLIT = (Verdict.WRONG, Verdict.CRASH, Verdict.TIMEOUT)  # their messages say little about the cause
_SIZE = ("layers", "length", "batch", "input_size", "hidden_size")
_MOST_RULES = 24  # for a target's messages, and for each verdict that is split. Each takes a look at every result
_TOPICS_SHOWN = 3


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
        self._places = {id(result): place for place, result in enumerate(results)}
        self._table = Table([result.axes for result in results])
        self._passes = self._members([result for result in results if result.verdict == Verdict.PASS])

    def causes(self) -> Iterator[Cause]:
        groups: dict[tuple[Verdict, str], list[Result]] = defaultdict(list)
        for result in self._results:
            if result.verdict != Verdict.PASS:
                words = known_reason(result) or ("" if result.verdict in _SPLIT else gist(result))
                groups[result.verdict, words].append(result)
        for rank, ((verdict, words), results) in enumerate(sorted(groups.items(), key=lambda item: -len(item[1]))):
            if not words:
                yield from self._split(results)
            elif rank < _MOST_RULES and verdict.counts_against and not all(map(_declared_unsupported, results)):
                yield self._cause(results, self._where(self._rule(results), results, _NEARLY_ALL) + words)
            else:
                yield self._cause(results, words)

    def _split(self, results: list[Result]) -> Iterator[Cause]:
        bugs, left = bugs_among(results)
        yield from (self._cause(bug.results, _needs(bug) + _symptom(bug.results, bug.plainest)) for bug in bugs)
        # No generated program shows these, so they need what their own requirements do.
        special: dict[object, list[Result]] = defaultdict(list)
        for result in left:
            if result.shrunk and not result.shrunk.case:
                form = Form.of(result)
                special[form.diagnosis or (form.kind, result.topic)].append(result)
        yield from (self._cause(own, _topics(own) + _symptom(own, own)) for own in special.values())
        yield from self._by_neighbours([result for result in left if not result.shrunk or result.shrunk.case])

    def _by_neighbours(self, left: list[Result]) -> Iterator[Cause]:
        """The plainest failure takes all that have what it needs, or its diagnosis. Then the plainest of the rest."""
        left, scattered = sorted(left, key=_size), defaultdict[object, list[Result]](list)
        for _ in range(_MOST_RULES):
            if not left:
                break
            first = left[0]
            alike = [r for r in left if r.diagnosis == first.diagnosis and (r.diagnosis or _way(r) == _way(first))]
            rule = self._rule(alike, first)
            met = self._meeting(rule, alike)
            own = alike if first.diagnosis or not rule.conditions else met
            if exact := len(met) >= (rule.members & self._passes).bit_count():
                # The same bug then shows in a gradient, beside a NaN, or in a call too large for a diagnosis.
                taken = {id(result) for result in own}
                own = own + [r for r in self._meeting(rule, left) if not r.diagnosis and id(r) not in taken]
            if exact or first.diagnosis:
                yield self._cause(own, self._where(rule, own) + _symptom(own, met))
            else:
                scattered[_way(first)] += own
            taken = {id(result) for result in own}
            left = [result for result in left if id(result) not in taken]
        for result in left:
            scattered[result.diagnosis or _way(result)].append(result)
        yield from (self._cause(own, _symptom(own, own)) for own in scattered.values())

    def _meeting(self, rule: Rule, results: Sequence[Result]) -> list[Result]:
        inside = self._table.among((self._places[id(result)] for result in results), rule.members)
        return [self._results[place] for place in inside]

    def _members(self, results: Sequence[Result]) -> int:
        return self._table.at(self._places[id(result)] for result in results)

    def _rule(self, results: Sequence[Result], first: Result | None = None) -> Rule:
        place = self._places[id(first or min(results, key=_size))]
        return self._table.rule_for(place, self._members(results), self._passes)

    def _where(self, rule: Rule, results: Sequence[Result], covering: float = 0) -> str:
        """A rule would mislead if it rests on one case, or if mostly passes meet it."""
        met = (rule.members & self._members(results)).bit_count()
        reach = met + (rule.members & self._passes).bit_count()
        tells = rule.conditions and met > 1 and 2 * met >= reach and met >= covering * len(results)
        return f"Where {rule} ({met} of {reach}). " if tells else ""

    def _cause(self, results: Sequence[Result], words: str) -> Cause:
        smallest = min(results, key=_size)
        return Cause(
            target=smallest.target,
            verdict=smallest.verdict,
            summary=printable(words),
            cases=[result.case for result in sorted(results, key=lambda result: self._places[id(result)])],
            smallest=smallest.case,
            command=self._report.rerun_command(smallest),
        )


def _way(result: Result) -> tuple[object, ...]:
    """Whether the first thing to go wrong was a gradient, whether earlier calls were right, and how it was wrong."""
    return (failure.gradient, failure.later, failure.kind) if (failure := result.failure) else ()


def _needs(bug: Bug) -> str:
    words = needs_in_words([result.shrunk.features for result in bug.plainest if result.shrunk])
    return f"Where {words}. " if words else ""


def _topics(results: Sequence[Result]) -> str:
    topics = [topic for topic, _ in Counter(result.topic for result in results).most_common()]
    return f"In {', '.join(topics[:_TOPICS_SHOWN])}{' and more' if topics[_TOPICS_SHOWN:] else ''}. "


def _symptom(results: Sequence[Result], plainest: Sequence[Result]) -> str:
    """How they are wrong, after what, and where."""
    named = Counter(filter(None, (Form.of(result).diagnosis for result in results))).most_common(1)
    if named:
        ((diagnosis, count),) = named
        words = [f"The results{f' in {count} of them' if count < len(results) else ''} are those of {diagnosis}."]
    else:
        message, count = Counter(map(gist, results)).most_common(1)[0]
        words = [message if count == len(results) else f"In {count} of them: {message}"]
    histories = {_history(result) for result in plainest}
    if len(histories) == 1 and (history := histories.pop()) in HISTORIES:
        words.append(f"The first call is right, and {HISTORIES[history]} is not.")
    return " ".join(filter(None, [*words, place_in_words([result.first_wrong for result in results])]))


def _history(result: Result) -> str:
    if result.shrunk:
        return str(result.shrunk.features.get("history"))
    return "call" if result.verdict == Verdict.WRONG and result.failure and result.failure.later else ""


def _declared_unsupported(result: Result) -> bool:
    return result.failure is not None and result.failure.kind == Kind.DECLARED


def _size(result: Result) -> tuple[object, ...]:
    sizes = [value for name in _SIZE if isinstance(value := result.axes.get(name), int)]
    late = bool(result.failure and (result.failure.gradient or result.failure.later))
    return not result.diagnosis, late, bool(result.program) or not result.scored, math.prod(sizes), len(result.case)
