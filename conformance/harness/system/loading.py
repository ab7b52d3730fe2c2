"""Finding a user's object from `file.py:attr`, `module:attr` or an entry point's name."""

import hashlib
import importlib
import importlib.util
import os
import site
import sys
from collections.abc import Iterable
from functools import reduce
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from conformance.harness.core.errors import Unavailable, UsageError, describe, suggestion

TARGET_ENTRY_POINTS = "rnn_conformance.targets"  # here, so that bisection can read them without torch


def advertised(group: str) -> dict[str, str]:
    """The entry points of a group, as `module:attr` by name."""
    return {point.name: point.value for point in entry_points(group=group)}


def load_object(reference: str) -> Any:
    source, _, attribute = reference.rpartition(":")
    if not source or not attribute:
        raise UsageError(f"'{reference}' does not name an object. Write it as file.py:attr or module:attr.")
    if source.endswith(".py") and not Path(source).is_file():
        raise UsageError(f"There is no file {source}.")
    try:
        module = _import_file(Path(source).resolve()) if source.endswith(".py") else _import_module(source)
    except BaseException as error:
        mistyped = isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}.")
        kind = UsageError if mistyped and not source.endswith(".py") else Unavailable
        raise kind(f"Cannot import {source}: {describe(error)}") from error
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        raise UsageError(f"{source} has no '{attribute}'.{suggestion(attribute, vars(module))}") from error


def import_all(modules: Iterable[str]) -> None:
    for name in modules:
        importlib.import_module(name)


def _import_module(name: str) -> ModuleType:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return importlib.import_module(name)


def module_name(path: Path) -> str:
    """A file is imported under a name of its own, since an adapter is often named after the package it adapts."""
    return f"rnn_conformance_adapter_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"


def _import_file(path: Path) -> ModuleType:
    name = module_name(path)
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def is_installed(file: Path) -> bool:
    """Whether the file belongs to Python or to an installed package, and not to a project that is being worked on."""
    homes = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())
    return "site-packages" in file.parts or str(file).startswith(tuple(os.path.join(home, "") for home in homes))


def source_file(reference: str) -> Path:
    source = reference.rpartition(":")[0]
    return Path(source if source.endswith(".py") else str(_import_module(source).__file__)).resolve()
