"""`range` and its kin for real Python. They fix a dynamic size in C, so the model's modules get their own."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import product
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import SymFloat, SymInt, Tensor, nn

from conformance.shims.mechanism.patching import attribute, together
from conformance.shims.python_loops import bytecode
from conformance.shims.python_loops.stand_ins import OtherStandIn, StandIn, core_of
from conformance.shims.python_loops.tracer import is_users

_tracers: list[Any] = []
_shadowed: list[tuple[dict[str, Any], str]] = []


def _call(stock: Any, /, *arguments: Any, **options: Any) -> Any:
    if _tracers and any(issubclass(type(each), SymInt | Tensor | StandIn) for each in arguments):
        return _tracers[-1].attempt(stock.__name__, arguments, options, stock)
    return stock(*arguments, **options)


class _LikeStock(type):
    """A class that passes for a built-in one in all but `is`."""

    stock: Any

    def __call__(cls, /, *arguments: Any, **options: Any) -> Any:
        return _call(cls.stock, *arguments, **options)

    def __instancecheck__(cls, thing: Any) -> bool:
        return isinstance(thing, cls.stock) or (type(thing) is OtherStandIn and core_of(thing).model.kind is cls.stock)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, cls.stock)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.stock

    def __hash__(cls) -> int:
        return hash(cls.stock)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.stock, name)


def _len(thing: Any, /) -> Any:
    """A tensor's stays symbolic in a loop, and in a function that may count up to it."""
    if _tracers and isinstance(thing, Tensor) and thing.dim() and _tracers[-1].takes(thing.shape[0]):
        code = sys._getframe(1).f_code
        if _tracers[-1].running or bytecode.loop_heads(code):
            return thing.shape[0]
    return _call(len, thing)


def _isinstance(thing: Any, kinds: Any, /) -> bool:
    """An index is an int."""
    if type(thing) in (SymInt, SymFloat) and _tracers and _tracers[-1].running:
        return isinstance(thing, kinds) or isinstance(0 if type(thing) is SymInt else 0.0, kinds)
    return isinstance(thing, kinds)


def _like(*kinds: type) -> dict[str, Any]:
    return {kind.__name__: _LikeStock(kind.__name__, (), {"stock": kind}) for kind in kinds}


_EVERYWHERE = _like(range, zip, enumerate, reversed) | {"len": _len, "isinstance": _isinstance}
_SHADOWS = _EVERYWHERE | _like(list, tuple) | {"sum": lambda *arguments, **options: _call(sum, *arguments, **options)}


@cache
def _needed_as_they_are(code: CodeType) -> set[str]:
    """The names in `type(x) is list`, `tuple.__new__`, `case list(x)` and the bases of a class."""
    listed, names = bytecode.instructions(code), set()
    for one, second, third in zip(listed, listed[1:], listed[2:], strict=False):
        is_special = second.opname in ("LOAD_ATTR", "LOAD_METHOD") and second.argval.startswith("__")
        if one.opname == "LOAD_GLOBAL" and (second.opname == "IS_OP" or is_special or third.opname == "MATCH_CLASS"):
            names.add(one.argval)
        elif one.opname == "LOAD_BUILD_CLASS":
            names |= {"list", "tuple"}
    return names.union(*(_needed_as_they_are(each) for each in code.co_consts if isinstance(each, CodeType)))


def _functions(space: Any) -> Iterator[FunctionType]:
    for each in list(space.values()):
        each = getattr(each, "__func__", each) if type(each) in (staticmethod, classmethod) else each
        if type(each) is FunctionType:
            yield inspect.unwrap(each) if type(inspect.unwrap(each)) is FunctionType else each


def _namespaces(model: nn.Module) -> list[dict[str, Any]]:
    """Those of the model's methods and of the functions that it holds, which need not be of any module."""
    kinds = {kind for module in model.modules() for kind in type(module).__mro__ if is_users(kind.__module__)}
    spaces = [function.__globals__ for owner in (*kinds, *model.modules()) for function in _functions(vars(owner))]
    return list({id(space): space for space in spaces}.values())


def _shadow(space: dict[str, Any], names: Iterable[str]) -> None:
    for name in set(names) - space.keys():
        space[name] = _SHADOWS[name]
        _shadowed.append((space, name))


def shadow_all(space: dict[str, Any]) -> None:
    """Also `list` and `tuple`, in the few modules that make the model or hold a loop."""
    if is_users(space.get("__name__")):
        classes = [vars(each) for each in space.values() if issubclass(type(each), type)]
        codes = [f.__code__ for each in (space, *classes) for f in _functions(each) if f.__globals__ is space]
        _shadow(space, set(_SHADOWS).difference(*map(_needed_as_they_are, codes)))


@contextmanager
def shadowed(tracer: Any, model: nn.Module) -> Iterator[None]:
    mark, modules, spaces = len(_shadowed), dict(sys.modules), _namespaces(model)
    _tracers.append(tracer)
    try:
        for space in spaces:
            shadow_all(space)
        for name, module in modules.items():
            is_other = type(module) is ModuleType and not any(vars(module) is space for space in spaces)
            if is_other and is_users(name) and is_users(module.__name__):
                _shadow(vars(module), _EVERYWHERE)
        yield
    finally:
        _tracers.pop()
        imported = [
            vars(each) for name, each in list(sys.modules.items()) if name not in modules and type(each) is ModuleType
        ]
        for space, name in [*_shadowed[mark:], *product(imported, _SHADOWS)]:  # `import *` copies them
            if space.get(name) is _SHADOWS[name]:
                del space[name]
        del _shadowed[mark:]


@contextmanager
def unshadowed() -> Iterator[None]:
    """For Dynamo, which a non-strict export calls for `cond` and the like."""
    removed = [(space, name, space.pop(name)) for space, name in _shadowed if name in space]
    try:
        yield
    finally:
        for space, name, shadow in removed:
            space[name] = shadow


def numbers_as_ints() -> AbstractContextManager[None]:
    """The model's code gets the hash and the text of a number, not those of its symbol."""

    def as_int(name: str) -> Callable[..., Any]:
        stock = getattr(SymInt, name)

        def method(number: SymInt, *arguments: Any) -> Any:
            if is_users(sys._getframe(1).f_globals.get("__name__")):
                return getattr(int(number), name)(*arguments)
            return stock(number, *arguments)

        return method

    return together(
        *(attribute(SymInt, name, as_int(name)) for name in ("__hash__", "__repr__", "__str__", "__format__"))
    )
