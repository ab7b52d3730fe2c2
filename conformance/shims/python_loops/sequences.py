"""Ranges, lists and tuples of a dynamic length."""

from collections.abc import Callable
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
    sizes: tuple[Value, ...] = ()  # from which the length was computed

    def fixed_length(self) -> int:
        """In real Python. Python's own loop fixes those sizes, and an ONNX file would lose a guard on the length."""
        return [int(each) for each in (*self.sizes, self.length)][-1]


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
        return self.tracer.call(_length, self.tensor)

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
        vars(self).update(vars(self.copied(flipped)))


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


def _length(rows: Tensor) -> Any:
    return rows.size(0)


def flipped(rows: Tensor) -> Tensor:
    return rows.flip(0)


def _prefixed(rows: Tensor, *items: Tensor) -> Tensor:
    return torch.cat([torch.stack(items), rows])


def _suffixed(rows: Tensor, *items: Tensor) -> Tensor:
    return torch.cat([rows, torch.stack(items)])
