"""Fault: several RNN operators have no meta kernel, or one that disagrees with the real kernel.

Cause: they were never written. `_cudnn_rnn_flatten_weight` asks cuDNN for its size, so it needs a GPU even to trace.
Fix: a kernel for each in Python, from the operator's shapes alone.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import DynamicOutputShapeException

from conformance.shims import Claim, Shim
from conformance.shims.kernels.onednn_lstm import workspace_bytes
from conformance.shims.mechanism.patching import entry, meta_kernels, together
from conformance.shims.mechanism.probes import raises

aten = torch.ops.aten
_CUDNN_GATES = (1, 1, 4, 3)  # by mode: relu, tanh, LSTM, GRU


def _like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return tensor.new_empty(tensor.shape, dtype=dtype)


def cudnn_flatten_weight(
    weights: Sequence[Tensor], per_layer: int, input_size: int, mode: int, hidden: int, *rest: Any
) -> Tensor:
    """cuDNN's buffer has room for both biases even if the module has none."""
    missing_biases = 0 if per_layer >= 4 else 2 * _CUDNN_GATES[mode] * hidden * (len(weights) // per_layer)
    return weights[0].new_empty(sum(weight.numel() for weight in weights) + missing_biases)


def gpu_rnn_backward(
    x: Tensor, weights: Sequence[Tensor], per_layer: int, flat: Tensor, h: Tensor, c: Any, *rest: Any
) -> Any:
    wants_weights = rest[-1][3]
    return _like(x), _like(h), None if c is None else _like(c), [_like(weight) for weight in weights if wants_weights]


def fused_gru_cell(from_input: Tensor, from_hidden: Tensor, h: Tensor, *biases: Any, **named: Any) -> Any:
    return _like(h), h.new_empty(h.shape[0], 5 * h.shape[1])


def fused_gru_cell_backward(d_h: Tensor, workspace: Tensor, has_bias: bool) -> Any:
    batch, gates = d_h.shape[0], 3 * d_h.shape[1]
    biases = [d_h.new_empty(gates) if has_bias else None for _ in range(2)]
    return d_h.new_empty(batch, gates), d_h.new_empty(batch, gates), _like(d_h), *biases


def onednn_layer(
    x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor, h: Tensor, c: Tensor, *rest: Any
) -> Any:
    """The workspace's layout is known for float32. In grad mode only, as in the real kernel."""
    size = workspace_bytes(x, h) if torch.is_grad_enabled() and x.dtype == torch.float32 else 0
    return x.new_empty(*x.shape[:2], h.shape[-1]), _like(h), _like(c), x.new_empty(size, dtype=torch.uint8)


def onednn_layer_backward(
    x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor, h: Tensor, c: Tensor, *rest: Any
) -> Any:
    bias = w_ih.new_empty(w_ih.shape[0])
    return tuple(_like(tensor, torch.float32) for tensor in (x, w_ih, w_hh, bias, bias, h, c))


def quantized_rnn(packed: bool, x: Tensor, *arguments: Any, **named: Any) -> Any:
    hx, _, _, _, _, _, bidirectional, *layout = arguments[packed:]
    states = [hx] if isinstance(hx, Tensor) else hx
    width = states[0].shape[-1] * (2 if bidirectional else 1)
    if layout and layout[0]:  # batch first: the kernel works with time first, and returns a view
        output = x.new_empty(x.shape[1], x.shape[0], width).transpose(0, 1)
    else:
        output = x.new_empty(*x.shape[:-1], width)
    return output, *map(_like, states)


def fake_pack(mode: Any, operator: Any, x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    if mode.shape_env is None or not mode.shape_env.allow_dynamic_output_shape_ops:
        raise DynamicOutputShapeException(operator)
    rows, longest = (mode.shape_env.create_unbacked_symint() for _ in range(2))
    torch._check(rows >= 1)
    torch._check(longest >= 1)
    return x.new_empty(rows, *x.shape[2:]), lengths.new_empty(longest)


KERNELS: dict[Any, Callable[..., Any]] = {
    aten._cudnn_rnn_flatten_weight.default: cudnn_flatten_weight,
    aten._cudnn_rnn_backward.default: gpu_rnn_backward,
    aten.miopen_rnn_backward.default: gpu_rnn_backward,
    aten._thnn_fused_gru_cell.default: fused_gru_cell,
    aten._thnn_fused_gru_cell_backward.default: fused_gru_cell_backward,
    aten.mkldnn_rnn_layer.default: onednn_layer,
    aten.mkldnn_rnn_layer_backward.default: onednn_layer_backward,
    **{
        getattr(getattr(aten, name), overload): partial(quantized_rnn, overload == "data")
        for name in ("quantized_gru", "quantized_lstm")
        for overload in ("input", "data")
        if hasattr(aten, name)
    },
}


def patch() -> AbstractContextManager[None]:
    fakes = fake_impls.op_implementations_dict
    return together(meta_kernels(KERNELS), entry(fakes, aten._pack_padded_sequence.default, fake_pack))


def flatten_on_meta() -> None:
    weights = [torch.empty(2, 2, device="meta") for _ in range(2)]
    aten._cudnn_rnn_flatten_weight(weights, 2, 2, 1, 2, 0, 1, False, False)


shim = Shim(
    name="meta",
    fault="RNN operators lack meta kernels, or have wrong ones",
    patch=patch,
    claims=[Claim("meta/kernels/*-{cudnn*,miopen*,fused-*,onednn*,quantized-*,pack}", "eager")],
    has_fault=lambda: raises(flatten_on_meta),
)
