"""Results as nested tuples of tensors."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence


class Flat(list[Any]):
    """Results from a route that has no nesting, such as ONNX. Only their number and order can be checked."""


def leaves(tree: Any) -> list[Any]:
    """Models call this too, and torch 2.6 cannot trace a union of types."""
    return [leaf for branch in tree for leaf in leaves(branch)] if isinstance(tree, (tuple, list)) else [tree]


def outline(tree: Any) -> str:
    """The nesting of `tree`, such as `(tensor, (tensor, tensor))`."""
    if isinstance(tree, tuple | list):
        return f"({', '.join(map(outline, tree))})"
    return "tensor" if isinstance(tree, Tensor) else type(tree).__name__


def mapped(change: Callable[[Tensor], Tensor], inputs: Iterable[Any]) -> tuple[Any, ...]:
    """`change` of each tensor among a call's arguments, of which some may be packed sequences or lists of numbers."""

    def changed(given: Any) -> Any:
        if isinstance(given, PackedSequence):
            return PackedSequence(*map(changed, given))
        return change(given) if isinstance(given, Tensor) else given

    return tuple(map(changed, inputs))


def copies(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    return mapped(lambda tensor: tensor.detach().clone().requires_grad_(tensor.requires_grad), tensors)


def replicas(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """Copies that also keep any gaps and overlaps in their memory."""
    return mapped(lambda tensor: deepcopy(tensor.detach()).requires_grad_(tensor.requires_grad), tensors)
