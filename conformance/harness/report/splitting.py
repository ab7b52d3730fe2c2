"""Telling faults apart among failures whose messages say little: wrong values, crashes and timeouts.

They are first parted by diagnosis, by symptom and by rule. Two parts then join if one rule explains both better than
their two rules do.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations

from conformance.harness.report.report import Result
from conformance.harness.report.rules import Rule, Table, fit, positions

_PRICE_OF_A_CAUSE, _WEIGHT_OF_SYMPTOMS = 5.0, 0.5
_PRICES_OF_LEAVING = (math.inf, 1.0)  # the first favours wide rules, and the second exact ones
_MOST_TO_REFIT, _MOST_INTRICATE, _HIGHEST_PRICE = 6, 3, 10


def symptom(result: Result) -> tuple[object, ...]:
    """Whether the first thing to go wrong was a gradient, whether earlier calls were right, and how it was wrong."""
    return (failure.gradient, failure.later, failure.kind) if (failure := result.failure) else ()


@dataclass(frozen=True)
class Group:
    members: int
    rule: Rule
    diagnosis: str | None = None


class Splitter:
    def __init__(self, table: Table, results: Sequence[Result], passes: int) -> None:
        self._table, self._results, self._passes = table, results, passes
        self._best_rule = cache(partial(table.best_rule, passes=passes))
        self._symptoms: dict[tuple[object, ...], int] = defaultdict(int)

    def groups(self, failures: int) -> list[Group]:
        groups, named = [], defaultdict[str, int](int)
        for place in positions(failures):
            self._symptoms[symptom(self._results[place])] |= 1 << place
            if diagnosis := self._results[place].diagnosis:
                named[diagnosis] |= 1 << place
        for diagnosis, members in named.items():
            if members.bit_count() > 1 or members == failures:  # one alone may be another fault's special case
                groups.append(Group(members, self._best_rule(members), diagnosis))
        left = failures & ~sum(group.members for group in groups)
        for alike in (alike & left for alike in self._symptoms.values() if alike & left):
            ways = [self._joined(list(self._parts(alike, leaving)), False) for leaving in _PRICES_OF_LEAVING]
            groups += max(ways, key=lambda parts: sum(map(self._worth, parts)))
        groups = self._joined(groups, False)
        return self._without_scraps(self._joined(groups, True) if len(groups) <= _MOST_TO_REFIT else groups)

    def _without_scraps(self, parts: list[Group]) -> list[Group]:
        """Many intricate rules are the sign of a fault that no axis expresses."""
        scraps = [part for part in parts if part.rule.price > _HIGHEST_PRICE and not part.diagnosis]
        if len(scraps) <= _MOST_INTRICATE:
            return parts
        members = sum(part.members for part in scraps)
        return [*(part for part in parts if part not in scraps), Group(members, Rule(members))]

    def _joined(self, groups: list[Group], afresh: bool) -> list[Group]:
        """To look for each pair's rule `afresh` takes long."""
        while joins := [join for pair in combinations(groups, 2) if (join := self._join(*pair, afresh))]:
            _, pair, joined = max(joins, key=lambda join: join[0])
            groups = [*(group for group in groups if group not in pair), self._refitted(joined)]
        return groups

    def _parts(self, left: int, leaving: float) -> Iterator[Group]:
        while left:
            rule = self._table.best_rule(left, self._passes, leaving)
            yield Group(rule.members & left, rule)
            left &= ~rule.members

    def _join(self, one: Group, other: Group, afresh: bool) -> tuple[float, tuple[Group, Group], Group] | None:
        """What joining them gains, if anything."""
        if one.diagnosis and other.diagnosis:
            return None
        rules = [*self._table.widenings(one.rule), *self._table.widenings(other.rule)]
        members = one.members | other.members
        rules += [self._best_rule(members)] if afresh else []
        rule = max(rules, key=lambda rule: rule.worth(members, self._passes))
        if any(2 * (rule.members & each.members).bit_count() < each.members.bit_count() for each in (one, other)):
            return None  # it would only hide that one
        joined = Group(members, rule, one.diagnosis or other.diagnosis)
        gain = self._worth(joined) - self._worth(one) - self._worth(other)
        return (gain, (one, other), joined) if gain > 0 else None

    def _refitted(self, group: Group) -> Group:
        rules = group.rule, self._best_rule(group.members)
        return Group(group.members, max(rules, key=lambda r: r.worth(group.members, self._passes)), group.diagnosis)

    def _worth(self, group: Group) -> float:
        symptoms = fit(*((alike & group.members).bit_count() for alike in self._symptoms.values()))
        return group.rule.worth(group.members, self._passes) + _WEIGHT_OF_SYMPTOMS * symptoms - _PRICE_OF_A_CAUSE
