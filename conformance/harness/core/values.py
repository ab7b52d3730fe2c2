"""Results as nested tuples of tensors or arrays, told apart without importing torch."""

from typing import Any

import numpy as np

from conformance.harness.core.compare import EPS, Array


class Flat(list[Any]):
    """Results from a route that has no nesting, such as ONNX. Only their number and order can be checked."""


def leaves(tree: Any) -> list[Any]:
    """Models call this too, and torch 2.6 cannot trace a union of types."""
    return [leaf for branch in tree for leaf in leaves(branch)] if isinstance(tree, (tuple, list)) else [tree]


def is_tensor(value: Any) -> bool:
    return any(kind.__name__ == "Tensor" and kind.__module__ == "torch" for kind in type(value).__mro__)


def outline(tree: Any, flat: bool = False) -> str:
    """The nesting of `tree`, such as `(tensor, (tensor, tensor))`. Among flat results, an array is a tensor."""
    if isinstance(tree, tuple | list):
        return f"({', '.join(outline(branch, isinstance(tree, Flat)) for branch in tree)})"
    return "tensor" if is_tensor(tree) or (flat and isinstance(tree, np.ndarray)) else type(tree).__name__


def as_array(value: Any, floats: str | None = None) -> Array:
    """Its values, under the name of its dtype, or of `floats` if it is of floating point. Those become float64."""
    name = str(value.dtype).removeprefix("torch.")
    if not is_tensor(value):
        return Array(value.astype(np.float64), floats or name) if name in EPS else Array(value, name)
    values = value.detach().cpu().to_dense()
    if value.is_floating_point():
        return Array(values.double().numpy(force=True), floats or name)
    return Array(values.numpy(force=True), name)


def contents(values: Any) -> list[bytes]:
    """To tell whether anything has written to these tensors or arrays."""
    return [as_array(leaf).values.tobytes() for leaf in leaves(values) if hasattr(leaf, "dtype")]
