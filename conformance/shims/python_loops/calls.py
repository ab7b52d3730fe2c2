"""The calls that make and use a range, list or tuple of a dynamic length.

A call gives NotImplemented, or raises Left, where it is not one that works for every length.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from conformance.shims.python_loops.sequences import Gathering, Rows, Steps, flipped
from conformance.shims.python_loops.tracer import Left, Place, Tracer, Value

# These are recorded in the graph.


def _count(start: Any, stop: Any, step: int) -> Any:
    return (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step


def _nth(start: Any, step: int, index: Any) -> Any:
    return start + step * index


def _from_end(length: Any, index: Any) -> Any:
    return length - 1 - index


def _rows(x: Tensor, dim: int, keepdim: bool) -> Tensor:
    return (x.unsqueeze(dim + 1) if keepdim else x).movedim(dim, 0)


def _sliced(rows: Tensor, start: Any, stop: Any, step: Any) -> Tensor:
    return torch.ops.aten.slice(rows, 0, start, stop, step or 1)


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
        return Steps(length, lambda index: self.tracer.call(_nth, start, step, index), range, sizes=(start, stop))

    def reversed(self, source: Any) -> Any:
        if self.tracer.is_tensor(source):  # a copy, in eager too
            if not (self.tracer.example(source).dim() and self.tracer.takes(self.tracer.example(source).shape[0])):
                return NotImplemented
            return self.tracer.call(flipped, source)
        if not (steps := self.steps(source)) or steps.kind not in (range, list, tuple):
            return NotImplemented
        rows = (lambda: source.copied(flipped)) if isinstance(source, Rows) else None

        def at(index: Value) -> Value:
            return steps.at(self.tracer.call(_from_end, steps.length, index))

        return Steps(steps.length, at, reversed, rows=rows, sizes=steps.sizes)

    def enumerate(self, iterable: Any, start: Value = 0) -> Any:
        if not (steps := self.steps(iterable)):
            return NotImplemented
        steps.used = steps.kind is not range

        def at(index: Value) -> Value:
            return self.tracer.call(_nth, start, 1, index), steps.at(index)

        return Steps(steps.length, at, enumerate, sizes=steps.sizes)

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
        sizes = tuple(size for part in parts for size in (*part.sizes, part.length))
        return Steps(shortest, lambda index: tuple(part.at(index) for part in parts), zip, sizes=sizes)

    def unbind(self, input: Value, dim: Any = 0, keepdim: bool = False) -> Any:
        x = self.tracer.example(input)
        if not (
            self.tracer.is_tensor(input)
            and type(dim) is int
            and -x.dim() <= dim < x.dim()
            and self.tracer.takes(x.shape[dim])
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
        step = key.step if isinstance(key, slice) and key.start is key.stop is None and type(key.step) is int else None
        if isinstance(source, Steps) and source.kind is range and step in (1, -1):
            return replace(source if step == 1 else self.reversed(source), kind=range)
        if not isinstance(source, Rows):
            return NotImplemented
        if step == -1:
            return source.copied(flipped)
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
