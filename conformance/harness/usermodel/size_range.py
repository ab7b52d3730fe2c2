"""The sizes of a user's model that vary: which to try, by their bounds and guards, and where a file is right."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import count, pairwise, product, repeat
from math import prod

from conformance.harness.pytorch.size_guards import Axis, Guard
from conformance.harness.targets.routes.base import Dims, Inputs, Size

Point = Mapping[str, int]  # a value for each root
LARGEST_SIZE, LARGEST_TENSOR, LEAST_GROWTH = 4096, 2**22, 4  # the limit that docs/models.md states
_LONG = 300  # what is tried of a size that has neither a bound nor a guard above it
_SAMPLES = 12
_ENDLESS = 2**21  # a guard that holds up to here is taken for no bound


@dataclass(frozen=True)
class Root:
    """One size that varies by itself."""

    axis: Axis  # the first that has it
    given: int
    low: int
    high: int | None
    limit: int  # the largest that is tried
    demands_one: bool  # whether the user has declared a bound of 1 in so many words

    @property
    def top(self) -> int:
        return self.high or max(_ENDLESS, 2 * self.limit)


class SizeRange:
    """`names` are those of the inputs, and `largest` is the size of the largest tensor in the example's call."""

    def __init__(self, dims: Dims, example: Inputs, names: Sequence[str], largest: int) -> None:
        self._names, self._shapes = names, [x.shape for x in example]
        self.sizes = {
            (place, axis): Size.of(size) for place, axes in enumerate(dims) for axis, size in sorted(axes.items())
        }
        self.roots: dict[str, Root] = {}
        self._growth = max(LEAST_GROWTH, LARGEST_TENSOR // max(largest, 1))
        for axis, size in reversed(self.sizes.items()):
            given = (self._shapes[axis[0]][axis[1]] - size.offset) // size.scale
            alike = [other for other in self.sizes.values() if other.root == size.root]
            low = max(max(other.low or 1, -((other.offset - 1) // other.scale)) for other in alike)
            high = min((other.high for other in alike if other.high), default=None)
            limit = max(LEAST_GROWTH * given, min(LARGEST_SIZE, given * LARGEST_TENSOR // max(largest, 1)))
            self.roots[size.root] = Root(axis, given, low, high, min(limit, high or limit), size.low == 1)
        self.roots = dict(sorted(self.roots.items(), key=lambda item: item[1].axis))
        self.example: Point = {name: root.given for name, root in self.roots.items()}
        self._flips: dict[tuple[Guard, str], list[int]] = {}

    def around(self, point: Point) -> "SizeRange":
        """The same range, as if the example had those sizes."""
        moved = copy(self)
        moved.example, moved._flips = point, {}
        moved.roots = {name: replace(root, given=point[name]) for name, root in self.roots.items()}
        return moved

    def point_of(self, inputs: Inputs) -> Point:
        lengths = {size: inputs[place].shape[axis] for (place, axis), size in self.sizes.items()}
        return {size.root: (length - size.offset) // size.scale for size, length in lengths.items()}

    def label(self, axis: Axis) -> str:
        return f"{self._names[axis[0]]}.shape[{axis[1]}]"

    def _length(self, axis: Axis, point: Point) -> int:
        size = self.sizes.get(axis)
        return point[size.root] * size.scale + size.offset if size else self._shapes[axis[0]][axis[1]]

    def holds(self, guard: Guard, point: Point) -> bool:
        return guard.holds(*(self._length(axis, point) for axis in guard.axes))

    def roots_of(self, guard: Guard) -> list[str]:
        return list(dict.fromkeys(self.sizes[axis].root for axis in guard.axes if axis in self.sizes))

    def narrowing(self, guards: Sequence[Guard]) -> list[Guard]:
        """Those that rule out a size within the declared bounds."""
        known = [g for g in guards if all(at < len(self._shapes) and n < len(self._shapes[at]) for at, n in g.axes)]
        return [
            guard
            for guard in known
            if self.holds(guard, self.example)
            and (any(self.flips(guard, name) for name in self.roots_of(guard)) or self._corner_outside(guard))
        ]

    @property
    def _least(self) -> Point:
        return {name: root.low for name, root in self.roots.items()}

    def _corner_outside(self, guard: Guard) -> Point | None:
        """A guard on several sizes may hold for as long as only one of them moves."""
        ends = {name: (self.roots[name].low, self.roots[name].high or LARGEST_SIZE) for name in self.roots_of(guard)}
        corners = ({**self.example, **dict(zip(ends, values, strict=True))} for values in product(*ends.values()))
        return next((corner for corner in corners if not self.holds(guard, corner)), None)

    def _across(self, guard: Guard) -> list[Point]:
        """Both sides of such a guard, on the way from the example to that corner."""
        if any(self.flips(guard, name) for name in self.roots_of(guard)) or not (corner := self._corner_outside(guard)):
            return []
        steps = max(abs(corner[name] - n) for name, n in self.example.items())
        way = ({name: n + (corner[name] - n) * at // steps for name, n in self.example.items()} for at in count())
        sides = next(pair for pair in pairwise(way) if not self.holds(guard, pair[1]))
        return [side for side in sides if prod(side.values()) <= self._growth * prod(self.example.values())]

    def flips(self, guard: Guard, name: str) -> list[int]:
        """The values of that root at which the guard says otherwise than one below, with the others as given."""
        if (guard, name) not in self._flips:
            root = self.roots[name]
            close = [*range(LARGEST_SIZE + 2), *range(root.given - 64, root.given + 65), root.top]
            values = sorted({n for n in (*close, *(2**power for power in range(32))) if root.low <= n <= root.top})
            columns = [
                [n * size.scale + size.offset for n in values]
                if (size := self.sizes.get(axis)) and size.root == name
                else repeat(self._length(axis, self.example), len(values))
                for axis in guard.axes
            ]
            said = pairwise(zip(values, map(guard.holds, *columns), strict=True))
            self._flips[guard, name] = [self._bisect(guard, name, a, b) for (a, x), (b, y) in said if x != y]
        return self._flips[guard, name]

    def _bisect(self, guard: Guard, name: str, low: int, high: int) -> int:
        while high - low > 1:
            middle = (low + high) // 2
            below, at = (self.holds(guard, {**self.example, name: n}) for n in (low, middle))
            low, high = (middle, high) if below == at else (low, middle)
        return high

    def fixed_by(self, guard: Guard) -> str | None:
        """The root that the guard leaves one value, or as few as make one step after a strided layer."""
        for name in self.roots_of(guard):
            root, flips = self.roots[name], self.flips(guard, name)
            elsewhere = (n for n in range(2 * root.given + 1, 2 * root.given + 65))
            periodic = len(flips) > 2 or any(self.holds(guard, {**self.example, name: n}) for n in elsewhere)
            alone = not any(self.holds(guard, {**self.example, name: n}) for n in (root.given - 1, root.given + 1))
            if flips and not periodic and (alone or ("==" in guard.code and flips[-1] > root.given)):
                return name
        return None

    def points(self, guards: Sequence[Guard]) -> list[Point]:
        """For each root: 1, its bounds, both sides of each guard, and a long one. Those within the guards lead."""
        found: list[Point] = [{**self.example, name: n} for name in self.roots for n in self._values(name, guards)]
        found += [self._least, *(point for guard in guards for point in self._across(guard))]
        distinct = [point for at, point in enumerate(found) if point not in (self.example, *found[:at])]
        return sorted(distinct, key=lambda point: (self.is_outside(point, guards), 1 in point.values()))

    def is_outside(self, point: Point, guards: Sequence[Guard]) -> bool:
        return not all(self.holds(guard, point) for guard in guards)

    def _values(self, name: str, guards: Sequence[Guard]) -> Iterator[int]:
        root, own = self.roots[name], [guard for guard in guards if name in self.roots_of(guard)]
        bounded = root.high or any(not self.holds(guard, {**self.example, name: root.top}) for guard in own)
        longest = root.limit if bounded else min(root.limit, max(_LONG, LEAST_GROWTH * root.given))
        values = {root.low, max(root.low, 2), longest}
        for guard in own:
            flips = self.flips(guard, name)
            for flip in [n for n in flips if n <= root.given][-1:] + [n for n in flips if n > root.given][:1]:
                values |= {flip - 1, flip}
                # Another guard may refuse that very size, and so hide what this one does.
                for start, step in ((flip, 1), (flip - 1, -1)):
                    values.update(self._first_within(name, [g for g in own if g is not guard], start, step))
        for start, step in ((root.given + 1, 1), (longest, -1)) if own else ():
            values.update(self._first_within(name, own, start, step))
        yield from sorted(n for n in values if root.low <= n <= root.limit)

    def _first_within(self, name: str, guards: Sequence[Guard], start: int, step: int) -> list[int]:
        close = range(start, start + 1024 * step, step)
        return next(([n] for n in close if not self.is_outside({**self.example, name: n}, guards)), [])

    def described(self, guards: Sequence[Guard], right: Sequence[Point], refused: Sequence[Point]) -> str:
        """The range, for a person. A guard is no part of it if the results were right on its other side."""
        beyond = {g: [point for point in (*right, *refused) if not self.holds(g, point)] for g in guards}
        kept = [g for g in guards if not self.fixed_by(g) and not (beyond[g] and all(p in right for p in beyond[g]))]
        # A call that was refused with two sizes at 1 says nothing of the one, if the other is never right at 1.
        ones = [{name for name, n in point.items() if n == 1} for point in refused if not self.is_outside(point, kept)]
        never = {name for name in self.roots if all(point[name] != 1 for point in right)}
        parts, plain, samples = [], set(), {}
        for name, root in self.roots.items():
            tried = [point[name] for point in (self.example, *right)]
            low, high = min(tried), root.high
            if any(name in names and (name in never or not names & never) for names in ones):
                low = min(n for n in (*tried, max(root.given, 2)) if n > 1)
            for guard in (guard for guard in kept if self.roots_of(guard) == [name]):
                flips = self.flips(guard, name)
                below, above = [n for n in flips if n <= root.given], [n - 1 for n in flips if n > root.given]
                if len(below) <= 1 and len(above) <= 1:
                    low, high = max([low, *below]), min(filter(None, [high, *above]), default=None)
                    plain.add(guard)
            samples[name] = [*range(low, low + _SAMPLES), max(tried)]
            first, last, longest = (n and self._length(root.axis, {name: n}) for n in (low, high, max(tried)))
            scale = self.sizes[root.axis].scale
            words = f"{self.label(root.axis)} from {first}" + (f" to {last}" if last else " up")
            words += f" in steps of {scale}" if scale > 1 else ""
            parts.append(words if last == longest else f"{words} (tried up to {longest})")
        plain.update(guard for guard in kept if self._only_refuses_one(guard, samples))
        conditions = dict.fromkeys(guard.spelled(self.label) for guard in kept if guard not in plain)
        return ", ".join(parts) + (f", where {' and '.join(conditions)}" if conditions else "")

    def _only_refuses_one(self, guard: Guard, samples: Mapping[str, Sequence[int]]) -> bool:
        """As an operator's guards on its strides do, in many words. `samples` are of a range that leaves 1 out."""
        names = self.roots_of(guard)
        within = (dict(zip(names, values, strict=True)) for values in product(*map(samples.__getitem__, names)))
        refuses_one = len(names) > 1 and not all(self.holds(guard, {**self.example, name: 1}) for name in names)
        return refuses_one and all(self.holds(guard, {**self.example, **point}) for point in within)
