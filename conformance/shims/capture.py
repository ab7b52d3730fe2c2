"""Fault: `torch.compile` leaves every RNN to eager, and `fullgraph=True` refuses it.

Cause: Dynamo breaks the graph at an RNN module unless `allow_rnn` is set. Behind that, the module keeps a list of
its weights that it checks through weak references, and `flatten_parameters` reads their addresses.
Fix: allow RNNs. While tracing, read the weights by name, and do not flatten: memory layout is the compiler's affair.
A non-strict export swaps the weights, and here their list with them. The module would renew that list itself, which
export warns of, and refuses inside `cond` or `while_loop`.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import nn
from torch._dynamo import config
from torch._functorch import config as aot_config
from torch._subclasses.fake_tensor import is_fake
from torch.nn.utils import _named_member_accessor

from conformance.shims import Claim, Shim
from conformance.shims.mechanism.patching import attribute, setting, together

_stock_flatten = nn.RNNBase.flatten_parameters
_stock_update = nn.RNNBase._update_flat_weights
_stock_swap = _named_member_accessor.swap_tensor


def flatten_parameters(self: nn.RNNBase) -> None:
    if not torch.compiler.is_compiling():
        _stock_flatten(self)


def _lapsed() -> None:
    """In place of a weak reference, so that the next eager call renews the list."""


def _update_flat_weights(self: Any) -> None:
    # TorchScript compiles this method, and skips only a branch that tests `is_scripting` alone.
    if not torch.jit.is_scripting():
        if torch.compiler.is_dynamo_compiling():
            weights = [getattr(self, name, None) for name in self._flat_weights_names]
            # Only if need be, since a checkpointed region may have no side effects.
            differs = any(new is not old for new, old in zip(weights, self._flat_weights, strict=True))
            if differs and self._weights_have_changed():  # a list that its user has written to stays
                self._flat_weights, self._flat_weight_refs = weights, [_lapsed] * len(weights)
        else:
            _stock_update(self)


def swap_tensor(module: Any, name: str, *arguments: Any, **options: Any) -> Any:
    former = _stock_swap(module, name, *arguments, **options)
    if (
        isinstance(module, nn.RNNBase)
        and name in module._flat_weights_names
        and not torch.compiler.is_dynamo_compiling()
    ):
        weight = getattr(module, name, None)
        if is_fake(weight) or is_fake(former):
            module._flat_weights[module._flat_weights_names.index(name)] = weight
    return former


def patch() -> AbstractContextManager[None]:
    return together(
        setting(config, "allow_rnn", True),
        setting(aot_config, "donated_buffer", False),  # or `retain_graph=True`, which eager took, would be refused
        attribute(nn.RNNBase, "flatten_parameters", flatten_parameters),
        attribute(nn.RNNBase, "_update_flat_weights", _update_flat_weights),
        attribute(_named_member_accessor, "swap_tensor", swap_tensor),
    )


shim = Shim(
    name="capture",
    fault="torch.compile leaves RNNs to eager unless allow_rnn is set",
    patch=patch,
    claims=[
        Claim("guards/{capture,breaks}/*", ["compile", "inductor"]),
        Claim(["rnn/loops/while-layers-*", "rnn/usage/quiet-*"], "export"),
    ],
    needs=["dropout", "onednn", "kept-state"],  # or it would lead programs into their faults
    has_fault=lambda: not getattr(config, "allow_rnn", True),
)
