"""Patching a package that is slow to import, or may be absent, once the program imports it itself."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from conformance.harness.core.errors import describe


class _OnImport:
    """An entry for `sys.meta_path`, which hands on a module as soon as that has run."""

    def __init__(self, name: str, imported: Callable[[Any], object]) -> None:
        self._name, self._imported = name, imported

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == self._name else None
        if spec:
            run = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                run(module)
                try:
                    self._imported(module)
                except AttributeError as error:
                    warnings.warn(f"A shim does not fit this version of {name}: {describe(error)}", stacklevel=1)

            spec.loader.exec_module = exec_module
        return spec


@contextmanager
def once_imported(name: str, patch: Callable[[Any], AbstractContextManager[None]]) -> Iterator[None]:
    with ExitStack() as stack:
        if name in sys.modules:
            stack.enter_context(patch(sys.modules[name]))
        else:
            sys.meta_path.insert(0, finder := _OnImport(name, lambda module: stack.enter_context(patch(module))))
            stack.callback(sys.meta_path.remove, finder)
        yield
