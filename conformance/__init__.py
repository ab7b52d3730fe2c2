"""A conformance suite for compiler support of PyTorch's recurrent networks.

`shims` and `testing` load on first use, so that nothing here imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from conformance.harness.core.adapter import (
    Target,
    compile_target,
    export_target,
    kernel_target,
    onnx_target,
    torchscript_target,
)
from conformance.harness.core.needs import Need, Tier

if TYPE_CHECKING:
    from conformance import shims, testing

__version__ = "0.1.0"
__all__ = [
    "Need",
    "Target",
    "Tier",
    "compile_target",
    "export_target",
    "kernel_target",
    "onnx_target",
    "shims",
    "testing",
    "torchscript_target",
]


def __getattr__(name: str) -> Any:
    if name in ("shims", "testing"):
        return import_module(f"conformance.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
