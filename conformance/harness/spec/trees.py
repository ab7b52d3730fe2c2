"""Results as nested tuples of tensors."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor


class Flat(tuple):
    """Results from a route that has no nesting, such as ONNX. Only their number and order can be checked."""


def leaves(tree: Any) -> list[Any]:
    """Models call this too, and torch 2.6 cannot trace a union of types."""
    return [leaf for branch in tree for leaf in leaves(branch)] if isinstance(tree, (tuple, list)) else [tree]


def outline(tree: Any) -> str:
    """The nesting of `tree`, such as `(tensor, (tensor, tensor))`."""
    if isinstance(tree, tuple | list):
        return f"({', '.join(map(outline, tree))})"
    return "tensor" if isinstance(tree, Tensor) else type(tree).__name__


def copies(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return tuple(tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in tensors)
