"""What one failure needs, told by the other results: the few of its axes that the cases which pass do not share.

It serves where a case could not try smaller programs itself. Sets of results are the bits of an integer.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from conformance.harness.report.features import family, kin
from conformance.harness.report.shrunk import Value

_MOST_CONDITIONS, _EXACT = 4, 0.95
_LEAST_GAIN = 2.0  # in log-likelihood, or a condition may be chance
_SIZES = ("layers", "length", "batch", "input_size", "hidden_size", "projection")
# Of two conditions that say the same, one on these axes is preferred.
_FAMILIAR = ("type", "dtype", "direction", "layers", "input", "module", "gradients", "dynamic", "requirement")


@dataclass(frozen=True)
class Rule:
    members: int
    conditions: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " and ".join(self.conditions)


class Table:
    """The axes of one target's results."""

    def __init__(self, rows: Sequence[Mapping[str, Value]]) -> None:
        self._rows = rows
        places: dict[str, dict[Value, list[int]]] = defaultdict(lambda: defaultdict(list))
        for place, row in enumerate(rows):
            for name, value in row.items():
                places[name][value].append(place)
        self._axes = {name: {value: self.at(own) for value, own in places[name].items()} for name in places}

    def at(self, places: Iterable[int]) -> int:
        bits = bytearray(len(self._rows) // 8 + 1)
        for place in places:
            bits[place // 8] |= 1 << place % 8
        return int.from_bytes(bits, "little")

    def among(self, places: Iterable[int], members: int) -> list[int]:
        bits = members.to_bytes(len(self._rows) // 8 + 1, "little")
        return [place for place in places if bits[place // 8] >> place % 8 & 1]

    def rule_for(self, place: int, failures: int, passes: int) -> Rule:
        """It holds for that failure, for many of the others and for few of the passes."""

        def share(members: int) -> float:
            return (members & failures).bit_count() / (members & (failures | passes)).bit_count()

        rule, conditions = Rule((1 << len(self._rows)) - 1), dict(self._conditions(self._rows[place]))
        while len(rule.conditions) < _MOST_CONDITIONS and (before := share(rule.members)) < _EXACT:
            narrowed = {words: rule.members & members for words, members in conditions.items()}
            gains = {w: (own & failures).bit_count() * math.log(share(own) / before) for w, own in narrowed.items()}
            if max(gains.values(), default=0) < _LEAST_GAIN:
                break
            words = max(gains, key=gains.__getitem__)
            rule = Rule(narrowed[words], (*rule.conditions, words))
        return rule

    def _conditions(self, row: Mapping[str, Value]) -> Iterator[tuple[str, int]]:
        """Those that the row meets."""
        for axis in dict.fromkeys([*(name for name in _FAMILIAR if name in row), *row]):
            own, values = row[axis], self._axes[axis]
            usual = max(values, key=lambda value: values[value].bit_count())
            chosen = {f"is {word(own)}": [own]}
            if axis in _SIZES and all(isinstance(value, int) for value in values):
                chosen[f"is at least {own}"] = [value for value in values if int(value) >= int(own)]
                chosen[f"is at most {own}"] = [value for value in values if int(value) <= int(own)]
            else:
                related = [value for value in kin(axis, own) if value in values]
                all_packed = related[1:] and family(axis, own) == "packed"
                chosen[f"is {'packed' if all_packed else ' or '.join(map(word, related))}"] = related
                if own != usual:
                    chosen[f"is not {word(usual)}"] = [value for value in values if value != usual]
            for words, among in chosen.items():
                yield f"{axis} {words}", reduce(or_, map(values.__getitem__, among))


def word(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
