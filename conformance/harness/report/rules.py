"""The simplest rule over axes that separates some failures from the passes.

Sets of results are the bits of an integer. A rule is judged by how much likelier it makes the verdicts, with one rate
of failure inside it and another outside, less a price for each of its words.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate, combinations
from operator import and_, or_

Value = bool | int | float | str
_MOST_CONDITIONS, _MOST_VALUES, _BEAM = 4, 4, 4
_PRICE = 4.0
_SIZES = ("layers", "length", "batch", "input_size", "hidden_size", "projection")
# Of two rules that say the same, one on these axes is preferred.
_FAMILIAR = ("type", "dtype", "direction", "layers", "input", "module", "gradients", "dynamic", "requirement")


@dataclass(frozen=True)
class Condition:
    axis: str
    words: str
    members: int
    price: float = _PRICE


@dataclass(frozen=True)
class Rule:
    members: int
    conditions: tuple[Condition, ...] = ()

    @property
    def price(self) -> float:
        return sum(each.price for each in self.conditions)

    def worth(self, failures: int, passes: int, leaving: float = math.inf) -> float:
        """`leaving` is the most that it costs to leave out one failure, which another rule may explain."""
        inside = (self.members & failures).bit_count(), (self.members & passes).bit_count()
        outside = failures.bit_count() - inside[0], passes.bit_count() - inside[1]
        if inside[0] * outside[1] < outside[0] * inside[1] or not inside[0]:
            return -math.inf
        return fit(*inside) + max(fit(*outside), -leaving * outside[0] if outside[0] else 0) - self.price

    def __str__(self) -> str:
        return " and ".join(f"{each.axis} {each.words}" for each in self.conditions)


def positions(members: int) -> list[int]:
    return [place for place, digit in enumerate(bin(members)[:1:-1]) if digit == "1"]


def members_at(places: Sequence[int]) -> int:
    return sum(1 << place for place in places)


class Table:
    """The axes of one target's results."""

    def __init__(self, rows: Sequence[Mapping[str, Value]]) -> None:
        self._everything = (1 << len(rows)) - 1
        found: dict[str, dict[Value, int]] = {name: defaultdict(int) for name in _FAMILIAR}
        for place, row in enumerate(rows):
            for name, value in row.items():
                found.setdefault(name, defaultdict(int))[value] |= 1 << place
        self._axes = {name: values for name, values in found.items() if values}

    def best_rule(self, failures: int, passes: int, leaving: float = math.inf) -> Rule:
        """It has no condition if none is worth its price."""
        worth = partial(Rule.worth, failures=failures, passes=passes, leaving=leaving)
        beam = [best := Rule(self._everything)]
        for _ in range(_MOST_CONDITIONS if passes else 0):
            longer: dict[int, Rule] = {}
            for rule in sorted(self._extended(beam, failures, passes), key=worth, reverse=True):
                longer.setdefault(rule.members & (failures | passes), rule)
            beam = [rule for rule in longer.values() if rule.members & failures][:_BEAM]
            best = max([best, *beam], key=worth)
        return best

    def widenings(self, rule: Rule) -> Iterator[Rule]:
        """The rule, with any of its conditions left out."""
        for count in range(len(rule.conditions) + 1):
            for kept in combinations(rule.conditions, count):
                yield Rule(reduce(and_, (each.members for each in kept), self._everything), kept)

    def _extended(self, rules: list[Rule], failures: int, passes: int) -> Iterator[Rule]:
        for rule in rules:
            for axis in self._axes:
                for condition in self._conditions(axis, failures & rule.members, passes & rule.members):
                    if passes & rule.members & ~condition.members:
                        yield Rule(rule.members & condition.members, (*rule.conditions, condition))

    def _conditions(self, axis: str, failures: int, passes: int) -> Iterator[Condition]:
        """Bounds on a size, and sets of the values that fail most often."""
        values = {value: members for value, members in self._axes[axis].items() if members & (failures | passes)}
        failing = [value for value, members in values.items() if members & failures]
        if axis in _SIZES and all(isinstance(value, int) for value in values):
            for words, order in (("at least", sorted(values)[::-1]), ("at most", sorted(values))):
                for value, members in zip(order, accumulate(map(values.__getitem__, order), or_), strict=True):
                    if value in failing and value != order[0]:
                        yield Condition(axis, f"is {words} {value}", members)
        failing.sort(
            key=lambda value: ((values[value] & passes).bit_count() + 1) / (values[value] & failures).bit_count()
        )
        for count in range(1, len(failing) + 1):
            chosen, others = failing[:count], [value for value in values if value not in failing[:count]]
            negated = 0 < len(others) < count
            shown = others if negated else chosen
            if len(shown) > _MOST_VALUES:
                continue
            words = "is "
            if negated:
                words = "is neither " if len(shown) > 1 else "is not "
            words += (" nor " if negated else " or ").join(sorted(map(_word, shown)))
            members = reduce(or_, map(values.__getitem__, chosen))
            yield Condition(axis, words, members, _PRICE + math.log(len(values)) * (len(shown) - 1) + negated / 2)


def _word(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def fit(*counts: int) -> float:
    """The log-likelihood of so many outcomes of each kind, at their own rates."""
    return sum(count * math.log(count / sum(counts)) for count in counts if count)
