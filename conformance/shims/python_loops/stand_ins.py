"""What real Python holds in place of a range, list or tuple of a dynamic length.

A use that does not work for every length turns a stand-in into the real thing, which fixes the length as stock does.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

from conformance.shims.python_loops import bytecode
from conformance.shims.python_loops.calls import LIST_METHODS
from conformance.shims.python_loops.sequences import Gathering, Model, Rows


@dataclass
class Core:
    """The one item that C code finds in a stand-in. torch's argument parser accepts it among tensors."""

    tracer: Any
    model: Model
    real: Any = None

    @classmethod
    def __torch_function__(cls, *call: Any, **options: Any) -> Any:
        raise RuntimeError("A list of a dynamic length was used outside the export that made it.")


class StandIn:
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return core_of(self).model.kind

    def __iter__(self) -> Iterator[Any]:
        return core_of(self).tracer.iterate(self, sys._getframe(1))

    def __bool__(self) -> bool:
        model = core_of(self).model
        return (
            bool(core_of(self).tracer.example(model.length) > 0)
            if isinstance(model, Rows)
            else isinstance(model, Gathering) or bool(real(self))
        )

    def __radd__(self, other: Any) -> Any:
        frame = sys._getframe(1)
        if bytecode.current(frame.f_code, frame.f_lasti)[0].argrepr == "+":
            return core_of(self).tracer.attempt("add", (other, self), {}, lambda other, this: other + this)
        return other.__iadd__(real(self)) if isinstance(other, list) else other + real(self)


class ListStandIn(StandIn, list[Any]):
    __slots__ = ()


class TupleStandIn(StandIn, tuple[Any, ...]):
    __slots__ = ()


class OtherStandIn(StandIn):
    def __init__(self, core: Core) -> None:
        self.core = core

    def __getattr__(self, name: str) -> Any:
        return getattr(real(self), name)


def _forward(name: str, call: str | None) -> Callable[..., Any]:
    def method(self: StandIn, *arguments: Any, **options: Any) -> Any:
        def stock(this: Any, *arguments: Any, **options: Any) -> Any:
            return getattr(this, name)(*arguments, **options)

        if not isinstance(self, StandIn):  # no longer, since this method was looked up
            return stock(self, *arguments, **options)
        return core_of(self).tracer.attempt(call, (self, *arguments), options, stock)

    return method


_CALLS = {"__getitem__": "getitem", "__add__": "add", "__iadd__": "iadd", "__reversed__": "reversed"}
_CALLS |= {name: name for name in LIST_METHODS}
_OWN = {
    "__new__",
    "__init__",
    "__doc__",
    "__getattribute__",
    "__class_getitem__",
    "__hash__",
    "__sizeof__",
    "__iter__",
    "__repr__",
}
for _kind, _names in (
    (ListStandIn, [*vars(list), "__reduce_ex__"]),
    (TupleStandIn, [*vars(tuple), "__reduce_ex__"]),
    (OtherStandIn, ["__len__", "__getitem__", "__contains__", "__eq__", "__reversed__", "__next__"]),
):
    for _name in set(_names) - _OWN:
        setattr(_kind, _name, _forward(_name, _CALLS.get(_name)))


def set_class(held: list[Any] | dict[str, Any], kind: type) -> None:
    """Python refuses `held.__class__ = kind` for these, though the layout is the same. All its holders see this."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(kind))  # an instance of a subclass owns a reference to it
    ctypes.c_void_p.from_address(id(held) + object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)).value = id(kind)


def core_of(stand_in: Any) -> Core:
    if type(stand_in) is OtherStandIn:
        return stand_in.core
    if type(stand_in) is TupleStandIn:
        return tuple.__getitem__(stand_in, 0)
    items = list.copy(stand_in)
    cores = [item for item in items if isinstance(item, Core)]
    if len(cores) != 1 or cores[0] is not items[0]:
        raise RuntimeError(
            "A list of a dynamic length was changed through a method that was looked up before its loop."
        )
    if items[1:]:  # by an `append` that was looked up before the loop
        list.__delitem__(stand_in, slice(1, None))
        cast(Gathering, items[0].model).add(items[1:])
    return items[0]


def real(thing: Any) -> Any:
    """Also inside plain lists and tuples."""
    if isinstance(thing, StandIn):
        return core_of(thing).tracer.settle(thing)
    if type(thing) in (list, tuple) and any(real(item) is not item for item in thing):
        return type(thing)(map(real, thing))
    return thing
