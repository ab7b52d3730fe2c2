"""A conformance suite for compiler support of PyTorch's recurrent networks.

The public names load on first use, so that commands which only read reports never import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conformance import shims
    from conformance.harness.targets.routes.base import Target
    from conformance.harness.targets.routes.compile import compile_target
    from conformance.harness.targets.routes.export import export_target
    from conformance.harness.targets.routes.onnx import onnx_target

__version__ = "0.1.0"
__all__ = ["Target", "compile_target", "export_target", "onnx_target", "shims"]

_HOMES = {"Target": "base", "compile_target": "compile", "export_target": "export", "onnx_target": "onnx"}


def __getattr__(name: str) -> Any:
    if name == "shims":
        return import_module("conformance.shims")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"conformance.harness.targets.{_HOMES[name]}"), name)
