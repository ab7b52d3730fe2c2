"""Fault: `torch.compile` leaves every RNN to eager, and `fullgraph=True` refuses it.

Cause: Dynamo breaks the graph at an RNN module unless `allow_rnn` is set. Behind that, the module keeps a list of
its weights that it checks through weak references, and `flatten_parameters` reads their addresses.
Fix: allow RNNs. While tracing, read the weights by name, and do not flatten: memory layout is the compiler's affair.
A non-strict export swaps the weights, and here their list with them. The module would renew that list itself, which
export warns of, and refuses inside `cond` or `while_loop`. A `batch_first` output is no view, as in eager: AOTAutograd
loses the transposition of a view that is returned both as it is and detached.
"""

import weakref
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import decompositions
from torch._dynamo import config
from torch._functorch import config as aot_config
from torch._functorch._aot_autograd import runtime_wrappers
from torch._subclasses.fake_tensor import is_fake
from torch.nn.utils import _named_member_accessor, parametrize

from conformance.shims import Claim, Shim
from conformance.shims.kernels.tracing import as_no_view
from conformance.shims.mechanism.patching import attribute, setting, together

_stock_flatten = nn.RNNBase.flatten_parameters
_stock_update = nn.RNNBase._update_flat_weights
_stock_swap = _named_member_accessor.swap_tensor
_stock_coerce = runtime_wrappers.coerce_to_expected_memory_format


def flatten_parameters(self: nn.RNNBase) -> None:
    if not torch.compiler.is_compiling():
        _stock_flatten(self)


def _read(module: nn.RNNBase, name: str) -> Tensor | None:
    """Eager's `hasattr` and `getattr` each run a parametrization, and `spectral_norm` moves on at each run."""
    if parametrize.is_parametrized(module, name):
        getattr(module, name)
        return getattr(module, name)
    return getattr(module, name, None)


def _renew_weights(module: Any) -> None:
    """Eager's reads in eager's order. The list is written only if need be: a checkpoint may have no side effects."""
    names, held, references = module._flat_weights_names, module._flat_weights, module._flat_weight_refs
    if not parametrize.is_parametrized(module) and all(
        getattr(module, name, None) is old for name, old in zip(names, held, strict=True)
    ):
        return
    for name, reference in zip(names, references, strict=True):
        weight = _read(module, name)
        if weight is not None and reference is not None and reference() is not weight:
            break
    else:
        return  # a list that its user has written to stays
    weights = [_read(module, name) for name in names]
    module._flat_weights = weights
    module._flat_weight_refs = [None if weight is None else weakref.ref(weight) for weight in weights]


def _update_flat_weights(self: Any) -> None:
    # TorchScript compiles this method, and skips only a branch that tests `is_scripting` alone.
    if not torch.jit.is_scripting():
        if torch.compiler.is_dynamo_compiling():
            _renew_weights(self)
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


def rnn_helper(inner: Any, *arguments: Any) -> tuple[Tensor, Any]:
    output, finals = inner(*arguments)
    *_, batch_first, _ = arguments
    return as_no_view(output) if batch_first else output, finals


def coerce_gradient(gradient: Tensor, expected: Any) -> Tensor:
    """Gives it an output's strides, as those of `batch_first`. Stock PyTorch cannot, in a vectorized backward pass."""
    batched = torch._C._functorch.is_legacy_batchedtensor(gradient) or torch._C._functorch.is_batchedtensor(gradient)
    if batched and expected.memory_format is None:
        return gradient.new_empty_strided(expected.size, expected.stride).copy_(gradient)
    return _stock_coerce(gradient, expected)


def patch() -> AbstractContextManager[None]:
    return together(
        setting(config, "allow_rnn", True),
        setting(aot_config, "donated_buffer", False),  # or `retain_graph=True`, which eager took, would be refused
        attribute(nn.RNNBase, "flatten_parameters", flatten_parameters),
        attribute(nn.RNNBase, "_update_flat_weights", _update_flat_weights),
        attribute(decompositions, "_rnn_helper", partial(rnn_helper, decompositions._rnn_helper)),
        attribute(runtime_wrappers, "coerce_to_expected_memory_format", coerce_gradient),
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
