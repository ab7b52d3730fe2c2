"""What a turn of real Python can reach, described for `State`."""

import gc
import io
import logging
import pickle
import random
import re
import sys
import traceback
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MethodDescriptorType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import torch
from torch import nn

from conformance.shims.python_loops.state import TRACED, Parts
from conformance.shims.python_loops.tracer import Left, is_users

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device)
_FUNCTIONS_OF_C = (BuiltinFunctionType, MethodDescriptorType, MethodWrapperType, WrapperDescriptorType)
_TRACERS_OWN = re.compile(r"^\._*(node|constant|real_tensor|fake_\w+|dispatch_keys|pytype|\w+_memo\w*)$")
_TORCHS_DATA = ("torch.nn.", "torch.distributions.")


class Reach:
    """Where a loop's reach begins: its variables, and the globals of each function that a turn has run."""

    def __init__(self, frame: FrameType, live: list[str]) -> None:
        self.frame, self.live, self.ran = frame, live, {frame.f_code: frame.f_globals}

    def roots(self) -> Parts:
        variables = self.frame.f_locals
        yield from ((name, variables[name]) for name in self.live if name in variables)
        for code, namespace in list(self.ran.items()):
            if namespace:
                yield from _globals(code, namespace)
        yield from (
            (name, hooks) for name, hooks in vars(nn.modules.module).items() if name.startswith("_global_forward")
        )
        yield "a cached parametrization", nn.utils.parametrize._cache

    def _serves_the_tracer(self, frame: FrameType) -> bool:
        """Code that sympy has generated, for one, is of no module, and runs in one turn but not the next."""
        if not is_users(frame.f_globals.get("__name__")):
            return True
        callers = takewhile(lambda each: each is not self.frame, (each for each, _ in traceback.walk_stack(frame)))
        return any(str(each.f_globals.get("__name__")).startswith("sympy.") for each in callers)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """A profiler of C, such as cProfile, cannot be put back from Python, so `check_profiler` comes first."""
        outer, ran = sys.getprofile(), self.ran

        def record(frame: FrameType, event: Any, argument: Any) -> None:
            if event == "call" and frame.f_code not in ran:
                ran[frame.f_code] = {} if self._serves_the_tracer(frame) else frame.f_globals
            if outer:
                outer(frame, event, argument)

        collects = gc.isenabled()
        gc.disable()  # or a collection's callbacks and finalizers would pass for the turn's own code
        sys.setprofile(record)
        try:
            yield
        finally:
            sys.setprofile(outer)
            if collects:
                gc.enable()


def check_profiler() -> None:
    if not (sys.getprofile() is None or callable(sys.getprofile())):
        raise Left("a profiler is running")


def _names(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each)]
    return list(dict.fromkeys([*code.co_names, *inner]))


def _globals(code: CodeType, namespace: dict[str, Any]) -> Parts:
    """Those that the code names, also in the modules that it names or imports."""
    names, seen = _names(code), {id(torch), id(sys)}
    spaces = [("", namespace), ("", {name: sys.modules[name] for name in names if name in sys.modules})]
    for path, space in spaces:
        for name in space if "globals" in names and space is namespace else filter(space.__contains__, names):
            if not issubclass(type(space[name]), ModuleType):
                yield path + name, space[name]
            elif id(space[name]) not in seen:
                seen.add(id(space[name]))
                spaces.append((f"{path}{name}.", object.__getattribute__(space[name], "__dict__")))


def _attributes(thing: Any) -> Parts:
    with suppress(AttributeError):
        for name, value in list(object.__getattribute__(thing, "__dict__").items()):
            if name in ("_modules", "_parameters", "_buffers") and isinstance(value, dict):
                yield from ((f".{key}", each) for key, each in value.items())
            elif name not in ("__builtins__", "__slotnames__"):
                yield f".{name}", value


def _hidden(thing: Any) -> Any:
    """The state that C code keeps, such as an array's numbers or an iterator's position."""
    try:
        return pickle.dumps(thing)
    except Exception:
        return object() if isinstance(thing, Iterator) else id(thing)  # the first equals no other


def describe(thing: Any) -> tuple[Any, Parts]:
    kind = type(thing)
    if issubclass(kind, TRACED):
        return thing, [(name, part) for name, part in _attributes(thing) if not _TRACERS_OWN.search(name)]
    if kind in _PLAIN:
        return (kind, repr(thing)), ()
    if issubclass(kind, list | tuple):
        return kind, [*((f"[{at}]", item) for at, item in enumerate(thing)), *_attributes(thing)]
    if issubclass(kind, dict):
        ordered: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        entries = [(f"[{_key(key)}]", item) for key, item in ordered.items(thing)]
        return (kind, [key for key, _ in entries]), [*entries, *_attributes(thing)]
    if kind is FunctionType and thing.__globals__.get("__package__") == __package__:
        return id(thing), ()
    if kind is FunctionType:
        cells = [*(thing.__closure__ or ()), thing.__defaults__, thing.__kwdefaults__]
        return thing.__code__, [*(("", cell) for cell in cells), *_attributes(thing)]
    if issubclass(kind, type):
        bases = [("", base) for base in thing.__bases__]
        return id(thing), [*_attributes(thing), *bases] if is_users(thing.__module__) else ()
    if issubclass(kind, ModuleType):
        return id(thing), _attributes(thing) if is_users(thing.__name__) else ()
    module = str(kind.__module__)
    is_tool = module.startswith(("torch.", "sympy.", str(__package__))) and not module.startswith(_TORCHS_DATA)
    if issubclass(kind, logging.Logger | io.IOBase | CodeType | FrameType) or (
        is_tool and not issubclass(kind, nn.Module)
    ):
        return id(thing), ()
    if kind.__dictoffset__ and not hasattr(kind, "__slots__") and kind.__new__ is object.__new__:
        return kind, [*_attributes(thing), ("", kind)]
    attributes = list(_attributes(thing))  # first, since that changes what `gc` finds
    parts = [*attributes, *(("", part) for part in gc.get_referents(thing) if not isinstance(part, ModuleType))]
    is_opaque = all(part is kind for _, part in parts)
    has_state = is_opaque or isinstance(thing, Iterator | random.Random) or module.startswith("numpy")
    name = thing.__qualname__ if issubclass(kind, _FUNCTIONS_OF_C) else None
    return (kind, name, len(parts), _hidden(thing) if has_state else None), parts


def _key(key: Any) -> str:
    return repr(key) if type(key) in (*_PLAIN, tuple) else f"<{type(key).__name__} {id(key)}>"
