"""Importing an adapter without torch. It gets factories that only keep their arguments."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Self

import conformance
from conformance.evidence import load_in_onnx_runtime
from conformance.harness.core import spellings
from conformance.harness.core.errors import UsageError, suggestion
from conformance.harness.core.runtimes import Load, as_adapter, check_runtime, is_backend
from conformance.harness.system.loading import TARGET_ENTRY_POINTS, advertised, load_object

_VENDORS = "conformance.harness.targets.vendors"


@dataclass
class Runtime:
    """What `onnx_target` was given. The declarations are those of `Target`."""

    name: str
    load: Load
    exporter: str = "dynamo"
    opset: int | None = None
    dtypes: Any = None
    training: bool = True
    dynamic_shapes: bool = True
    precision: Any = None
    accumulator: Any = "float32"
    runs_on_torch: bool = False
    evidence: Callable[[], object] | None = None
    requires: Any = ()
    extra: str | None = None
    preload: Any = ()
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_runtime(self.load, self.exporter, self.opset)
        self.requires, self.preload = spellings.names(self.requires), spellings.names(self.preload)
        self.dtypes, self.precision = spellings.dtypes(self.dtypes), spellings.precision(self.precision)
        self.accumulator = spellings.accumulator(self.accumulator)

    def declare(self, **declarations: Any) -> Self:
        vars(self).update(vars(Runtime(**{**vars(self), **declarations})))
        return self


class _OtherRoute:
    def __init__(self, *arguments: Any, **declarations: Any) -> None: ...

    def declare(self, **declarations: Any) -> Self:
        return self


onnx, legacy = Runtime("onnx", load_in_onnx_runtime), Runtime("onnx-legacy", load_in_onnx_runtime, "legacy")
BUILTIN = {"onnx": f"{__name__}:onnx", "onnx-legacy": f"{__name__}:legacy"}


def _stand_in() -> None:
    vars(conformance).update(onnx_target=Runtime, compile_target=_OtherRoute, export_target=_OtherRoute)


def spelled_out(reference: str) -> str:
    """`file.py:attr` or `module:attr`, for what may be a name."""
    if ":" in reference:
        return reference
    _stand_in()
    modules = [import_module(f"{_VENDORS}.{m.name}") for m in pkgutil.iter_modules(import_module(_VENDORS).__path__)]
    found = [(module, *item) for module in modules for item in vars(module).items() if isinstance(item[1], Runtime)]
    known = {runtime.name: f"{module.__name__}:{attribute}" for module, attribute, runtime in found}
    known |= advertised(TARGET_ENTRY_POINTS) | BUILTIN
    if not (spelled := known.get(reference) or BUILTIN.get(reference.lower())):
        raise UsageError(
            f"'{reference}' names no ONNX target, which a corpus needs.{suggestion(reference, known)} "
            f"Choose from {', '.join(known)}, or give file.py:attr."
        )
    return spelled


def find_runtime(reference: str) -> Runtime:
    _stand_in()
    found = load_object(reference)
    if is_backend(found):
        return Runtime(*as_adapter(found))
    if not isinstance(found, Runtime):
        raise UsageError(f"{reference} does not come from onnx_target, and a corpus holds only ONNX files.")
    return found.declare()  # its attributes may have been set since
