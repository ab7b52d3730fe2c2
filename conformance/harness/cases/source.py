"""Modules made from source, and a model as a pickle with the source of the classes that it needs from us."""

import hashlib
import inspect
import io
import linecache
import pickle
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import torch
from torch import nn

from conformance.harness.system.files import write_atomically

IMPORTS = """from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pack_sequence, pad_packed_sequence
from torch.utils.checkpoint import checkpoint
"""


def function_text(heading: str, lines: Iterable[str]) -> str:
    return f"def {heading}:\n" + textwrap.indent("\n".join(lines), "    ")


def class_text(name: str, methods: Iterable[str]) -> str:
    return f"class {name}(nn.Module):\n" + textwrap.indent("\n\n".join(methods), "    ")


def module_of(text: str) -> ModuleType:
    """A module whose source `inspect`, tracebacks and `repro` can read."""
    name = f"conformance.generated_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = file = f"{name.rpartition('.')[2]}.py"
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
        exec(compile(text, file, "exec"), vars(module))
    return sys.modules[name]


def _is_ours(value: Any) -> bool:
    return (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__.startswith("conformance.")


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]


class _Collector(pickle.Pickler):
    """Notes our classes and functions, each after those that it uses."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.seen: set[Any] = set()
        self.sources: list[str] = []

    def reducer_override(self, value: Any) -> Any:
        self._note(value)
        return NotImplemented

    def _note(self, value: Any) -> None:
        if not _is_ours(value) or value in self.seen:
            return
        self.seen.add(value)
        for base in getattr(value, "__bases__", ()):
            self._note(base)
        for function in filter(inspect.isfunction, [value, *vars(value).values()]):
            for name in _names(function.__code__):
                self._note(function.__globals__.get(name))
        self.sources.append(inspect.getsource(value))


def save_model(model: nn.Module, file: Path) -> None:
    """Write NAME.pt and NAME_source.py. Raises for a model that Python cannot pickle."""
    collector = _Collector()
    collector.dump(model)
    write_atomically(file.with_name(f"{file.stem}_source.py"), "\n\n".join([IMPORTS, *collector.sources]))
    torch.save(model, file)
