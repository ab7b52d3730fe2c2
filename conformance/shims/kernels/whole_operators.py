"""Leaving a composite ATen operator in the graph of a back end that may know ATen alone.

ATen has no loop, so the operator itself is its only way to say "any length". Such an operator has no backward operator.
"""

from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._pytree import tree_leaves

from conformance.shims.kernels.tracing import autocast_dtype, in_foreign_graph, needs_gradient, suits_our_operators


def can_stay_whole(operator: Any, *arguments: Any) -> bool:
    """In inference, unless the back end lists the operator among those that it wants decomposed."""
    mode: Any = get_proxy_mode()
    if not in_foreign_graph() or operator in mode.decomposition_table:
        return False
    tensors = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor) and leaf.is_floating_point()]
    return (
        bool(tensors) and not (needs_gradient(tensors) or autocast_dtype(tensors[0])) and suits_our_operators(*tensors)
    )


def leave_whole(operator: Any, *arguments: Any) -> Any:
    """As its decomposition. Autograd asks for that first and passes the call on; then the tracing modes ask."""
    if torch._C._dispatch_tls_is_dispatch_key_excluded(DispatchKey.AutogradFunctionality):
        return NotImplemented
    with torch._C._AutoDispatchBelowAutograd():
        return operator(*arguments)
