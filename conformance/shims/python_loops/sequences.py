"""Ranges, lists and tuples of a dynamic length, and the calls that make and use them.

A call gives NotImplemented, or raises Left, where it is not one that works for every length.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from conformance.shims.python_loops.tracer import Left, Place, Tracer, Value


def alike(one: Tensor, other: Tensor, rows: bool = False) -> bool:
    """Whether it has the other's dtype and shape, or that of its rows, at every size."""
    shape = tuple(other.shape)[int(rows) :]
    same_kind = (one.dtype, one.device, one.dim()) == (other.dtype, other.device, len(shape))
    return same_kind and statically_known_true(sym_eq(tuple(one.shape), shape))


@dataclass
class Steps:
    """A range, or an iterator such as `zip` gives."""

    length: Value
    at: Callable[[Value], Value]
    kind: type
    used: bool = False
    rows: Callable[[], "Rows"] | None = None  # the same items as a list


@dataclass
class Rows:
    """A list or tuple of the rows of a tensor. `intact` says whether a copy is still like what was copied."""

    tracer: Tracer
    place: Place
    tensor: Value
    kind: type
    intact: Callable[[], bool] | None = None

    @property
    def length(self) -> Value:
        return self.tracer.call(_size, self.tensor, 0)

    def whole(self) -> Value:
        if self.intact and not self.intact():
            self.tracer.refuse(self.place, Left("a tensor in its list is later written in place"))
        return self.tensor

    def at(self, index: Value) -> Value:
        if self.intact:
            self.tracer.require(self.place, self.intact)
            self.tracer.require(self.place, self.tracer.unwritten([self.tracer.example(self.tensor)]))
        return self.tracer.call(torch.select, self.whole(), 0, index)

    def copied(self, function: Callable[..., Tensor], *others: Value) -> "Rows":
        sources = [self.tracer.example(each) for each in (self.whole(), *others) if self.tracer.is_tensor(each)]
        earlier, unwritten = self.intact or (lambda: True), self.tracer.unwritten(sources)
        tensor = self.tracer.call(function, self.tensor, *others)
        return replace(self, tensor=tensor, intact=lambda: earlier() and unwritten())

    def joined(self, items: Any, in_front: bool = False) -> "Rows":
        example = self.tracer.example
        if not isinstance(items, list | tuple) or not all(
            self.tracer.is_tensor(item) and alike(example(item), example(self.tensor), rows=True) for item in items
        ):
            raise Left("its list is joined with something other than tensors of the same shape")
        return self.copied(_prefixed if in_front else _suffixed, *items) if items else replace(self)

    def add(self, items: Any, in_front: bool = False) -> None:
        vars(self).update(vars(self.joined(items, in_front)))

    def reverse(self) -> None:
        vars(self).update(vars(self.copied(_flipped)))


@dataclass(eq=False)
class Gathering:
    """A list during the turn that stands for all later ones. It may grow at one end, and show what it got last.

    `family` has the turn's first list, and each that `+` made of it. Only the last may outlive the turn.
    """

    held: Any
    items: list[Value]
    added: list[Value] = field(default_factory=list)
    ends: set[int] = field(default_factory=set)  # where it grew or was read: 0 or -1
    was_read: bool = False
    was_settled: bool = False  # by any other use
    kind: type = list
    family: list["Gathering"] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        self.family.append(self)

    def joined(self, items: Any, in_front: bool = False) -> "Gathering":
        longer = replace(self, held=None, added=list(self.added))
        longer.add(items, in_front)
        return longer

    def add(self, items: Any, in_front: bool = False) -> None:
        if not isinstance(items, list | tuple):
            raise Left("it adds something other than tensors to a list")
        self.ends.add(0 if in_front else -1)
        self.added += items
        self.items = [*items, *self.items] if in_front else [*self.items, *items]

    def at(self, index: Value) -> Value:
        if type(index) is not int or index not in (0, -1):
            raise Left("it reads more of a growing list than its last item")
        self.ends.add(index)
        self.was_read |= not self.added
        return self.items[index]

    @property
    def earlier(self) -> list[Value]:
        """What it held before the turn, the latest last."""
        return self.items[:: -1 if 0 in self.ends else 1][: len(self.items) - len(self.added)]


Model = Steps | Rows | Gathering


def misuse(model: Model) -> str:
    if isinstance(model, Gathering):
        return "it reads more of a growing list than its last item"
    return f"its `{model.kind.__name__}` of that length is used other than in a `for` statement, `stack` or `cat`"


# These are recorded in the graph.


def _size(x: Tensor, dim: int) -> Any:
    return x.size(dim)


def _count(start: Any, stop: Any, step: int) -> Any:
    return (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step


def _nth(start: Any, step: int, index: Any) -> Any:
    return start + step * index


def _from_end(length: Any, index: Any) -> Any:
    return length - 1 - index


def _rows(x: Tensor, dim: int, keepdim: bool) -> Tensor:
    return (x.unsqueeze(dim + 1) if keepdim else x).movedim(dim, 0)


def _flipped(rows: Tensor) -> Tensor:
    return rows.flip(0)


def _sliced(rows: Tensor, start: Any, stop: Any, step: Any) -> Tensor:
    return torch.ops.aten.slice(rows, 0, start, stop, step or 1)


def _prefixed(rows: Tensor, *items: Tensor) -> Tensor:
    return torch.cat([torch.stack(items), rows])


def _suffixed(rows: Tensor, *items: Tensor) -> Tensor:
    return torch.cat([rows, torch.stack(items)])


def _stacked(rows: Tensor, dim: int) -> Tensor:
    return rows.movedim(0, dim).clone(memory_format=torch.contiguous_format)


def _concatenated(rows: Tensor, dim: int) -> Tensor:
    dim = range(rows.dim() - 1)[dim]
    return _stacked(rows, dim).flatten(dim, dim + 1)


def _summed(rows: Tensor) -> Tensor:
    return rows.sum(0, dtype=None if rows.dtype == torch.bool else rows.dtype)


@dataclass
class Calls:
    """Python's and torch's functions, as called at one place."""

    tracer: Tracer
    place: Place

    def steps(self, source: Any) -> Steps | None:
        """What iterating it gives. An iterator is used up."""
        if self.tracer.is_tensor(source) and (rows := self.unbind(source)) is not NotImplemented:
            source = rows
        if isinstance(source, Rows):
            tensor = source.tensor

            def at(index: Value) -> Value:
                if source.tensor is not tensor:
                    self.tracer.refuse(self.place, Left("it changes the list that it runs over"))
                return source.at(index)

            return Steps(source.length, at, source.kind)
        return source if isinstance(source, Steps) and not source.used else None

    def range(self, *arguments: Value) -> Any:
        if not 1 <= len(arguments) <= 3:
            return NotImplemented
        start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
        whole = all(isinstance(self.tracer.example(end), int | torch.SymInt) for end in (start, stop))
        if not (whole and type(step) is int and step and any(map(self.tracer.takes, (start, stop)))):
            return NotImplemented
        length = self.tracer.call(_count, start, stop, step)
        return Steps(length, lambda index: self.tracer.call(_nth, start, step, index), range)

    def reversed(self, source: Any) -> Any:
        if self.tracer.is_tensor(source):  # a copy, in eager too
            if not (self.tracer.example(source).dim() and self.tracer.takes(self.tracer.example(source).shape[0])):
                return NotImplemented
            return self.tracer.call(_flipped, source)
        if not (steps := self.steps(source)) or steps.kind not in (range, list, tuple):
            return NotImplemented
        rows = (lambda: source.copied(_flipped)) if isinstance(source, Rows) else None
        return Steps(
            steps.length, lambda index: steps.at(self.tracer.call(_from_end, steps.length, index)), reversed, rows=rows
        )

    def enumerate(self, iterable: Any, start: Value = 0) -> Any:
        if not (steps := self.steps(iterable)):
            return NotImplemented
        steps.used = steps.kind is not range
        return Steps(steps.length, lambda index: (self.tracer.call(_nth, start, 1, index), steps.at(index)), enumerate)

    def zip(self, *sources: Any, strict: bool = False) -> Any:
        parts = [steps for steps in map(self.steps, sources) if steps]
        if not parts or len(parts) < len(sources) or len({*map(id, parts)}) < len(parts):
            return NotImplemented
        lengths = [self.tracer.example(part.length) for part in parts]
        if strict and not all(length == lengths[0] for length in lengths):
            return NotImplemented
        shortest = parts[0].length
        for part, length in zip(parts, lengths, strict=True):
            part.used = part.kind is not range
            if not statically_known_true(length >= self.tracer.example(shortest)):
                shorter = statically_known_true(length <= self.tracer.example(shortest))
                shortest = part.length if shorter else self.tracer.call(torch.sym_min, shortest, part.length)
        return Steps(shortest, lambda index: tuple(part.at(index) for part in parts), zip)

    def unbind(self, input: Value, dim: Any = 0, keepdim: bool = False) -> Any:
        x = self.tracer.example(input)
        if not (
            isinstance(x, Tensor) and type(dim) is int and -x.dim() <= dim < x.dim() and self.tracer.takes(x.shape[dim])
        ):
            return NotImplemented
        return Rows(self.tracer, self.place, self.tracer.call(_rows, input, dim % x.dim(), keepdim), tuple)

    def split(self, tensor: Value, split_size: Any = None, dim: Any = 0, split_size_or_sections: Any = None) -> Any:
        size = split_size_or_sections if split_size is None else split_size
        return self.unbind(tensor, dim, keepdim=True) if type(size) is int and size == 1 else NotImplemented

    def chunk(self, input: Value, chunks: Value, dim: Any = 0) -> Any:
        x, number = self.tracer.example(input), self.tracer.example(chunks)
        if isinstance(number, torch.SymInt) and type(dim) is int and statically_known_true(number == x.shape[dim]):
            return self.unbind(input, dim, keepdim=True)
        return NotImplemented

    def len(self, source: Any) -> Any:
        if isinstance(source, Steps) and source.kind is range:
            return self.tracer.call(torch.sym_max, source.length, 0)
        return source.length if isinstance(source, Rows) else NotImplemented

    def list(self, source: Any = None) -> Any:
        return self._collected(source, list)

    def tuple(self, source: Any = None) -> Any:
        return self._collected(source, tuple)

    def _collected(self, source: Any, kind: type) -> Any:
        if self.tracer.is_tensor(source):
            source = self.unbind(source)
        elif isinstance(source, Steps) and source.rows and not source.used:
            source.used, source = True, source.rows()
        return replace(source, kind=kind) if isinstance(source, Rows) else NotImplemented

    def sum(self, rows: Any, start: Value = 0) -> Any:
        if not isinstance(rows, Rows):
            return NotImplemented
        return self.tracer.call(operator.add, start, self.tracer.call(_summed, rows.whole()))

    def stack(self, tensors: Any, dim: Any = 0, axis: Any = None) -> Any:
        return self._joined(_stacked, tensors, dim if axis is None else axis)

    def cat(self, tensors: Any, dim: Any = 0, axis: Any = None) -> Any:
        return self._joined(_concatenated, tensors, dim if axis is None else axis)

    def _joined(self, function: Callable[..., Tensor], rows: Any, dim: Any) -> Any:
        return self.tracer.call(function, rows.whole(), dim) if isinstance(rows, Rows) else NotImplemented

    def getitem(self, source: Any, key: Any) -> Any:
        if isinstance(source, Gathering):
            return source.at(key)
        if (
            isinstance(key, slice)
            and (key.start, key.stop) == (None, None)
            and type(key.step) is int
            and key.step == -1
        ):
            if isinstance(source, Steps) and source.kind is range:
                return replace(self.reversed(source), kind=range)
            return source.copied(_flipped) if isinstance(source, Rows) else NotImplemented
        if not isinstance(source, Rows):
            return NotImplemented
        if isinstance(key, slice) and (key.step is None or (type(key.step) is int and key.step > 0)):
            return replace(source, tensor=self.tracer.call(_sliced, source.tensor, key.start, key.stop, key.step))
        return source.at(key) if isinstance(self.tracer.example(key), int | torch.SymInt) else NotImplemented

    def add(self, left: Any, right: Any) -> Any:
        rows, items = (left, right) if isinstance(left, Rows | Gathering) else (right, left)
        if not isinstance(rows, Rows | Gathering) or type(items) is not rows.kind:
            return NotImplemented
        return rows.joined(items, in_front=rows is right)

    def iadd(self, grown: Any, items: Any) -> Any:
        return NotImplemented if self.extend(grown, items) is NotImplemented else grown

    def extend(self, grown: Any, items: Any, in_front: bool = False) -> Any:
        is_list = isinstance(grown, Rows | Gathering) and grown.kind is list
        return grown.add(items, in_front) if is_list else NotImplemented

    def append(self, grown: Any, item: Value) -> Any:
        return self.extend(grown, [item])

    def insert(self, grown: Any, index: Any, item: Value) -> Any:
        return self.extend(grown, [item], in_front=True) if type(index) is int and index == 0 else NotImplemented

    def reverse(self, rows: Any) -> Any:
        return rows.reverse() if isinstance(rows, Rows) and rows.kind is list else NotImplemented


def attempt(tracer: Tracer, place: Place, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    method = getattr(Calls(tracer, place), name)
    try:
        inspect.signature(method).bind(*arguments, **options)
    except TypeError:
        return NotImplemented
    return method(*arguments, **options)


BUILTINS = {each: each.__name__ for each in (range, reversed, enumerate, zip, len, list, tuple, sum)}
TORCH = {getattr(torch, name): name for name in ("unbind", "split", "chunk", "stack", "cat")}
TORCH |= {torch.concat: "cat", torch.concatenate: "cat"}
TENSOR_METHODS = ("unbind", "split", "chunk")
LIST_METHODS = ("append", "extend", "insert", "reverse")
