"""Copying a call's arguments, and taking gradients."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from conformance.harness.core.values import leaves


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


def sources(module: nn.Module, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
    """Whatever requires a gradient, by name: the inputs, then the weights."""
    named = {**{f"input {index}": tensor for index, tensor in enumerate(inputs)}, **dict(module.named_parameters())}
    return {name: tensor for name, tensor in named.items() if tensor.requires_grad}


def differentiate(
    outputs: Any,
    cotangents: Sequence[Tensor | None],
    wanted: dict[str, Tensor],
    retain_graph: bool = False,
    accumulate: bool = False,
) -> dict[str, Tensor]:
    """Send each cotangent back through its output. A source that the outputs do not depend on gets zeros.

    To `accumulate` is to call `backward`, and to return what each `.grad` then holds.
    """
    used = [
        (out, weight.to(out)) for out, weight in zip(leaves(outputs), cotangents, strict=True) if weight is not None
    ]
    ends, weights = zip(*used, strict=True)
    if accumulate:
        torch.autograd.backward(ends, weights, retain_graph=retain_graph)
        return {
            name: torch.zeros_like(source) if source.grad is None else source.grad for name, source in wanted.items()
        }
    found = torch.autograd.grad(ends, list(wanted.values()), weights, retain_graph=retain_graph, materialize_grads=True)
    return dict(zip(wanted, found, strict=True))
