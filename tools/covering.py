"""Covering arrays: few rows, in which every valid combination of values of any `strength` axes occurs.

`valid` is asked about partial rows too, and must refuse one only if it refuses every completion. It may accept one
that has no valid completion: the search finds that out. The same arguments give the same rows on every machine.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations, permutations
from typing import Any

import numpy as np

Row = dict[str, Any]
Axes = Mapping[str, Sequence[Any]]
Valid = Callable[[Row], bool]
_CANDIDATES = 8  # rows built for each one that is kept


def cover(axes: Axes, strength: int, valid: Valid, seed_rows: Iterable[Row] = ()) -> list[Row]:
    """The seed rows, followed by as many more as the cover needs."""
    rows = [dict(row) for row in seed_rows]
    search = _Search(axes, strength, valid, rows)
    return rows + [search.row(picks) for picks in search.finish(_CANDIDATES)]


def missing(rows: Iterable[Row], axes: Axes, strength: int, valid: Valid) -> list[Row]:
    """The combinations that some valid row holds, but none of these."""
    search = _Search(axes, strength, valid, rows)
    wanted, possible = search.wanted.copy(), np.zeros_like(search.wanted)
    for picks in search.finish(1):
        possible[search.block(picks)] = True
    gaps = np.argwhere(wanted & possible)
    return [search.row(gap) for gap in gaps[(np.diff(gaps) > 0).all(1)].tolist()]


class _Search:
    """A pick is one value of one axis, by its number. `wanted` marks the uncovered tuples of picks, in every order."""

    def __init__(self, axes: Axes, strength: int, valid: Valid, rows: Iterable[Row]) -> None:
        if not 1 <= strength <= len(axes):
            raise ValueError(f"strength must lie between 1 and {len(axes)}, not {strength}")
        if empty := [name for name, values in axes.items() if not values]:
            raise ValueError(f"the axis {empty[0]} has no values")
        self.axes, self.strength, self.valid = axes, strength, valid
        self.choices = [(name, value) for name, values in axes.items() for value in values]
        self.axis = np.repeat(np.arange(len(axes)), [len(values) for values in axes.values()])
        self.wanted = np.ones((len(self.choices),) * strength, bool)
        for first, second in combinations(np.ix_(*[self.axis] * strength), 2):
            self.wanted &= first != second
        self.conflicts: dict[int, list[set[int]]] = defaultdict(list)
        self.random = random.Random(0)
        for row in rows:
            self.wanted[self.block(self.picks(row))] = False

    def picks(self, row: Row) -> list[int]:
        for name, values in self.axes.items():
            if name not in row or row[name] not in values:
                raise ValueError(f"the row {row} has no value of {name}")
        if not self.valid(row):
            raise ValueError(f"the row {row} is not valid")
        return [self.choices.index((name, row[name])) for name in self.axes]

    def row(self, picks: Iterable[int]) -> Row:
        return dict(self.choices[pick] for pick in sorted(picks))

    def block(self, picks: list[int]) -> tuple[np.ndarray, ...]:
        return np.ix_(*[picks] * self.strength)

    def finish(self, candidates: int) -> list[list[int]]:
        rows = []
        while self.wanted.any():
            start = self.neediest()
            best = self.grow([], np.zeros(len(self.choices)), start)
            if isinstance(best, list):
                others = (self.grow([], np.zeros(len(self.choices)), start) for _ in range(candidates - 1))
                best = max([best, *map(list, others)], key=lambda picks: self.wanted[self.block(picks)].sum())
                self.wanted[self.block(best)] = False
                rows.append(best)
        return rows

    def neediest(self) -> list[int]:
        """An uncovered tuple, of the picks that have the most left to meet."""
        picks, rest = [], self.wanted
        for _ in range(self.strength):
            picks.append(int(np.argmax([np.count_nonzero(part) for part in rest])))
            rest = rest[picks[-1]]
        return picks

    def grow(self, picks: list[int], gains: np.ndarray, start: list[int]) -> list[int] | set[int]:
        """A whole valid row that holds `start` and `picks`, or else the set of those picks that rule one out."""
        if len(picks) == len(self.axes):
            return picks
        forced, blamed = len(picks) < len(start), set[int]()
        for pick in [start[len(picks)]] if forced else self.ranked(picks, gains):
            found = self.conflict(picks, pick) or self.grow([*picks, pick], gains + self.gained(picks, pick), start)
            if forced or isinstance(found, list) or pick not in found:  # no other value of this axis would help
                return found
            blamed |= found - {pick}
        return self.learn(blamed)

    def ranked(self, picks: list[int], gains: np.ndarray) -> list[int]:
        """The values of the free axis that has the most to gain, best first. Chance breaks ties."""
        scores = gains + np.frombuffer(self.random.randbytes(len(gains)), np.uint8) / 256
        scores += self.wanted if self.strength == 1 else 0
        taken = np.zeros(len(self.axes), bool)
        taken[self.axis[picks]] = True
        values = np.flatnonzero(self.axis == self.axis[np.where(taken[self.axis], -1, scores).argmax()])
        return values[np.argsort(-scores[values], kind="stable")].tolist()

    def gained(self, picks: list[int], pick: int) -> Any:
        """For each further pick, how many more tuples it would cover once `pick` has joined `picks`."""
        if self.strength <= 2:
            return self.wanted[pick] if self.strength == 2 else 0
        others = np.array(list(combinations(picks, self.strength - 2)), int).reshape(-1, self.strength - 2)
        return self.wanted[pick][tuple(others.T)].sum(0)

    def conflict(self, picks: list[int], pick: int) -> set[int] | None:
        """As few of these picks as cannot share a row, if there are any."""
        together = {*picks, pick}
        if known := next((each for each in self.conflicts[pick] if each <= together), None):
            return known
        if self.valid(self.row(together)):
            return None
        for other in reversed(picks):
            if not self.valid(self.row(together - {other})):
                together.remove(other)
        return self.learn(together)

    def learn(self, conflict: set[int]) -> set[int]:
        for pick in conflict:
            self.conflicts[pick].append(conflict)
        for places in permutations(range(self.strength), len(conflict)):
            index = dict(zip(places, conflict, strict=True))
            self.wanted[tuple(index.get(place, slice(None)) for place in range(self.strength))] = False
        return conflict
