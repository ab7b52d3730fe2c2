"""The guards that tracing records: what it has assumed of the inputs' sizes, and which line of the model asked."""

import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

import torch

Axis = tuple[int, int]  # the place of an input, and one of its axes
Place = tuple[str, int]  # a file, and the number of a line
_SOURCE = re.compile(r"(?:\['input(\d+)'\]|args'\]\[(\d+)\])\.size\(\)\[(\d+)\]$")
_NAME = re.compile(r"\bsize_(\d+)_(\d+)\b")
_WRAPPER = re.compile(r"generated_[0-9a-f]+\.py")  # the file of the module that calls a user's model
_RNN_DECOMPOSITION = re.compile(r"one_layer_|(lstm|gru)_impl|rnn_(tanh|relu)_input")
_NOT_THE_MODELS = tuple(os.path.join(folder, "") for folder in (Path(torch.__file__).parent, Path(__file__).parents[2]))


@dataclass(frozen=True)
class Guard:
    code: str  # a Python expression, in which `size_0_1` is axis 1 of input 0
    place: Place | None = None  # in the model, unless PyTorch's own RNN, or a later pass, has asked

    @property
    def line(self) -> str | None:
        return shown(self.place) if self.place else None

    @cached_property
    def axes(self) -> list[Axis]:
        return sorted({(int(place), int(axis)) for place, axis in _NAME.findall(self.code)})

    @cached_property
    def _function(self) -> Callable[..., Any]:
        from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

        names = ", ".join(f"size_{place}_{axis}" for place, axis in self.axes)
        return eval(f"lambda {names}: {self.code}", dict(SYMPY_INTERP))

    def holds(self, *sizes: int) -> bool:
        """At those sizes of its `axes`."""
        try:
            return bool(self._function(*sizes))
        except (ArithmeticError, ValueError):
            return False

    def spelled(self, label: Callable[[Axis], str]) -> str:
        return _NAME.sub(lambda found: label((int(found[1]), int(found[2]))), self.code)


@dataclass
class Recording:
    guards: list[Guard] = field(default_factory=list)
    traced: bool = False  # whether anything has traced with symbolic sizes, as TorchScript's tracer does not


@contextmanager
def recording_guards(wanted: Callable[[bool], bool] = lambda suppressed: not suppressed) -> Iterator[Recording]:
    """Those on the inputs of a flat model. They are kept whether or not the tracing succeeds."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    recording, stock_init, stock_log = Recording(), ShapeEnv.__init__, ShapeEnv._log_guard

    def init(environment: Any, *arguments: Any, **options: Any) -> None:
        recording.traced = True
        stock_init(environment, *arguments, **options)

    def log(environment: Any, prefix: str, expression: Any, *arguments: Any, **options: Any) -> None:
        code = _code(environment, expression) if wanted("suppressed" in prefix) else None
        if code and all(guard.code != code for guard in recording.guards):
            recording.guards.append(Guard(code, _models_place()))
        stock_log(environment, prefix, expression, *arguments, **options)

    with mock.patch.multiple(ShapeEnv, __init__=init, _log_guard=log):
        yield recording


def _code(environment: Any, expression: Any) -> str | None:
    """None if it is about anything but the inputs' sizes, such as their values or strides."""
    from torch.utils._sympy.printers import PythonPrinter

    names = {}
    for symbol in expression.free_symbols:
        sources = (_SOURCE.search(source.name) for source in environment.var_to_sources.get(symbol, ()))
        if not (found := next(filter(None, sources), None)):
            return None
        names[symbol.name] = f"size_{found[1] or found[2]}_{found[3]}"
    if not names:
        return None
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), PythonPrinter().doprint(expression))


def _models_place() -> Place | None:
    """Dynamo does not run the model's frames, and has a stack of its own for them."""
    real = [(frame.f_code, number) for frame, number in traceback.walk_stack(sys._getframe())]
    if any(_RNN_DECOMPOSITION.match(code.co_name) and code.co_filename.startswith(_NOT_THE_MODELS) for code, _ in real):
        return None
    traced = [(frame.filename, frame.lineno or 0) for frame in torch._guards.TracingContext.extract_stack()]
    frames = [*reversed(traced), *((code.co_filename, number) for code, number in real)]
    depth = next((depth for depth, (file, _) in enumerate(frames) if _WRAPPER.fullmatch(file)), 0)
    return next((place for place in frames[:depth] if is_the_models(place[0])), None)


def shown(place: Place) -> str:
    """As `file:number: text`."""
    file, number = place
    near = os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file
    return f"{near}:{number}: {linecache.getline(file, number).strip()}"


def is_the_models(file: str) -> bool:
    pythons = file.startswith(sysconfig.get_path("stdlib")) and "site-packages" not in file
    return not (pythons or file.startswith(("<", *_NOT_THE_MODELS)))
