"""Fault: several RNN operators have no meta kernel, or one that disagrees with the real kernel.

Cause: they were never written. `_cudnn_rnn_flatten_weight` asks cuDNN for its size, so it needs a GPU even to trace.
Those of cuDNN's and MIOpen's forward calls miss the strides of `batch_first`, and the fused LSTM cell's needs biases.
Fix: a kernel for each in Python, from the operator's shapes alone.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import fake_impls

from conformance.shims import Claim, Shim
from conformance.shims.kernels.onednn_workspace import workspace_bytes
from conformance.shims.kernels.packed_sizes import fake_pack
from conformance.shims.mechanism.patching import entry, meta_kernels, together
from conformance.shims.mechanism.probes import raises

aten = torch.ops.aten
_CUDNN_GATES = (1, 1, 4, 3)  # by mode: relu, tanh, LSTM, GRU


def _like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return tensor.new_empty(tensor.shape, dtype=dtype)


def _sequence(x: Tensor, width: int, batch_first: bool) -> Tensor:
    """A result for each step of `x`. The kernels work with time first, and for `batch_first` return a view."""
    if batch_first:
        return x.new_empty(x.shape[1], x.shape[0], width).transpose(0, 1)
    return x.new_empty(*x.shape[:-1], width)


def cudnn_flatten_weight(
    weights: Sequence[Tensor], per_layer: int, input_size: int, mode: int, hidden: int, *rest: Any
) -> Tensor:
    """cuDNN's buffer has room for both biases even if the module has none. The weights stay where they are."""
    missing_biases = 0 if per_layer >= 4 else 2 * _CUDNN_GATES[mode] * hidden * (len(weights) // per_layer)
    return weights[0].new_empty(sum(weight.numel() for weight in weights) + missing_biases)


def _gpu_rnn(x: Tensor, flat: Tensor, h: Tensor, c: Tensor | None, options: Sequence[Any]) -> Any:
    """Only the library knows the length of the reserve. Inductor checks no size of an empty result."""
    batch_first, _, _, bidirectional, batch_sizes, _ = options[-6:]
    output = _sequence(x, h.shape[-1] * (2 if bidirectional else 1), batch_first and not batch_sizes)
    return output, _like(h), h.new_empty(0) if c is None else _like(c), x.new_empty(0, dtype=torch.uint8), flat


def cudnn_rnn(x: Tensor, weights: Sequence[Tensor], per_layer: int, flat: Any, h: Tensor, c: Any, *options: Any) -> Any:
    if flat is None:
        flat = cudnn_flatten_weight(weights, per_layer, x.shape[-1], *options)
    return _gpu_rnn(x, flat, h, c, options)


def miopen_rnn(x: Tensor, weights: Sequence[Tensor], per_layer: int, h: Tensor, c: Any, *options: Any) -> Any:
    return _gpu_rnn(x, x.new_empty(sum(weight.numel() for weight in weights)), h, c, options)


def gpu_rnn_backward(
    cudnn: bool, x: Tensor, weights: Sequence[Tensor], per_layer: int, flat: Tensor, h: Tensor, c: Any, *rest: Any
) -> Any:
    """The weights' gradients share a buffer, unless ATen must drop cuDNN's biases or reorder MIOpen's gates."""
    mode, (batch_first, _, _, _, batch_sizes, _, _, wanted) = rest[4], rest[-8:]
    if not wanted[3]:
        d_weights = []
    elif per_layer < 4 if cudnn else _CUDNN_GATES[mode] > 1:
        d_weights = [_like(weight) for weight in weights]
    else:
        sizes = [weight.numel() for weight in weights]
        parts = flat.new_empty(sum(sizes)).split(sizes)
        d_weights = [part.view(weight.shape) for part, weight in zip(parts, weights, strict=True)]
    d_x = _sequence(x, x.shape[-1], batch_first and not batch_sizes)
    return d_x, _like(h), None if c is None else _like(c), d_weights


def fused_lstm_cell(from_input: Tensor, from_hidden: Tensor, c: Tensor, *biases: Any, **named: Any) -> Any:
    return _like(c), _like(c), _like(from_input)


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
    return _sequence(x, width, not packed and layout[0]), *map(_like, states)


KERNELS: dict[Any, Callable[..., Any]] = {
    aten._cudnn_rnn_flatten_weight.default: cudnn_flatten_weight,
    aten._cudnn_rnn.default: cudnn_rnn,
    aten._cudnn_rnn_backward.default: partial(gpu_rnn_backward, True),
    aten.miopen_rnn.default: miopen_rnn,
    aten.miopen_rnn_backward.default: partial(gpu_rnn_backward, False),
    aten._thnn_fused_lstm_cell.default: fused_lstm_cell,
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
