"""The search itself: a pure function that knows builds only by their position."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

Side = Literal["old", "new"]
# Puts each of some keys on a side, at one position. A key that it leaves out cannot be told there.
Probe = Callable[[int, list[str]], Mapping[str, Side]]


@dataclass(frozen=True)
class Boundary:
    last_old: int
    first_new: int

    @property
    def between(self) -> range:
        """Once the search has ended, these are the builds that could not be told."""
        return range(self.last_old + 1, self.first_new)


def search(count: int, keys: Sequence[str], probe: Probe) -> dict[str, Boundary]:
    """Where each key changes side, given that it is old at the first of `count` builds and new at the last.

    No build is probed twice: a probe takes every key whose boundary may still lie on either side of it.
    """
    boundaries = dict.fromkeys(keys, Boundary(0, count - 1))
    probed: set[int] = set()
    for key in keys:
        while (position := _next(boundaries[key], probed)) is not None:
            probed.add(position)
            asked = [other for other in keys if position in boundaries[other].between]
            sides = probe(position, asked)
            for other in asked:
                if sides.get(other) == "old":
                    boundaries[other] = replace(boundaries[other], last_old=position)
                elif sides.get(other) == "new":
                    boundaries[other] = replace(boundaries[other], first_new=position)
    return boundaries


def _next(boundary: Boundary, probed: set[int]) -> int | None:
    """The middle of the longest stretch not yet probed. Broken builds come in runs, so their neighbours go last."""
    marks = [boundary.last_old, *sorted(probed.intersection(boundary.between)), boundary.first_new]
    start, end = max(pairwise(marks), key=lambda pair: pair[1] - pair[0])
    return (start + end) // 2 if end - start > 1 else None


def most_steps(count: int) -> int:
    """The probes that one boundary takes at most, when every build can be told."""
    return max(count - 2, 0).bit_length()
