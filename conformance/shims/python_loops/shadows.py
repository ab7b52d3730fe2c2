"""`range` and its kin for real Python. They fix a dynamic size in C, so the model's calls of them come here.

Python looks for a name in a module's globals before the built-ins, and asks their `__missing__` if they have one. Only
a name that is called on the spot gets an answer, so `type(x) is list` or `class Pair(tuple)` has the built-in class.
"""

import builtins
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from torch import SymFloat, SymInt, Tensor, nn

from conformance.shims.mechanism.patching import attribute, together
from conformance.shims.python_loops import bytecode, calls
from conformance.shims.python_loops.stand_ins import StandIn, set_class
from conformance.shims.python_loops.tracer import is_users

_tracers: list[Any] = []
_shadowed: list[dict[str, Any]] = []


def _call(name: str, /, *arguments: Any, **options: Any) -> Any:
    stock = getattr(builtins, name)
    if _tracers and any(issubclass(type(each), SymInt | Tensor | StandIn) for each in arguments):
        return _tracers[-1].attempt(name, arguments, options, stock)
    return stock(*arguments, **options)


def _len(thing: Any, /) -> Any:
    """A tensor's stays symbolic in a loop, and in a function that may count up to it."""
    if _tracers and isinstance(thing, Tensor) and thing.dim() and _tracers[-1].takes(thing.shape[0]):
        code = sys._getframe(1).f_code
        if _tracers[-1].running or bytecode.loop_heads(code):
            return thing.shape[0]
    return _call("len", thing)


def _as_in_eager(thing: Any) -> Any:
    """Something of the class that it has there. An index is an int."""
    if issubclass(type(thing), SymInt | SymFloat) and _tracers and _tracers[-1].running:
        return 0 if isinstance(thing, SymInt) else 0.0
    return thing


def _type(thing: Any, /, *others: Any, **options: Any) -> Any:
    if others:
        bases, body = others
        return type(thing, bases, {"__module__": sys._getframe(1).f_globals.get("__name__"), **body}, **options)
    return thing.__class__ if issubclass(type(thing), StandIn) else type(_as_in_eager(thing))


def _isinstance(thing: Any, kinds: Any, /) -> bool:
    return isinstance(thing, kinds) or isinstance(_as_in_eager(thing), kinds)


_SHADOWS: dict[str, Callable[..., Any]] = {name: partial(_call, name) for name in calls.BUILTINS.values()}
_SHADOWS |= {"len": _len, "type": _type, "isinstance": _isinstance}


class _Globals(dict[str, Any]):
    __slots__ = ()

    def __missing__(self, name: str) -> Any:
        frame = sys._getframe(1)
        if name in _SHADOWS and bytecode.loads_to_call(frame.f_code, frame.f_lasti):
            return _SHADOWS[name]
        raise KeyError(name)


def _namespaces(model: nn.Module) -> Iterator[dict[str, Any]]:
    """Those of all modules, and of the model's methods and the functions that it holds, which may be of none."""
    yield from (vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType)
    kinds = {kind for module in model.modules() for kind in type(module).__mro__}
    for each in [each for owner in (*kinds, *model.modules()) for each in vars(owner).values()]:
        each = each.__func__ if type(each) in (staticmethod, classmethod) else each
        if type(each) is FunctionType:
            yield getattr(inspect.unwrap(each), "__globals__", each.__globals__)


def shadow(space: dict[str, Any]) -> None:
    if type(space) is dict and is_users(space.get("__name__")):
        _shadowed.append(space)
        set_class(space, _Globals)


@contextmanager
def shadowed(tracer: Any, model: nn.Module) -> Iterator[None]:
    mark = len(_shadowed)
    _tracers.append(tracer)
    try:
        for space in _namespaces(model):
            shadow(space)
        yield
    finally:
        _tracers.pop()
        while len(_shadowed) > mark:
            set_class(_shadowed.pop(), dict)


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
