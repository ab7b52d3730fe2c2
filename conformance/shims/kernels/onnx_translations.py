"""What the dynamo ONNX exporter calls for each RNN operator. It passes graph values in place of tensors."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir

from conformance.shims.kernels import onnx_packing, packed_ops
from conformance.shims.kernels.onnx_builder import Builder, origin
from conformance.shims.kernels.onnx_layers import Stack


def _stack(name: str, has_biases: bool, layers: int, dropout: float, train: bool, bidirectional: bool) -> Stack:
    """A file is for inference: as in stock PyTorch's, a module in training mode has no dropout between its layers."""
    return Stack(Builder(), name, has_biases, layers, bidirectional)


def _dense(name: str) -> Callable[..., Any]:
    def translate(x: Any, hx: Any, params: Any, *options: Any) -> Any:
        stack, batch_first = _stack(name, *options[:5]), options[5]
        source = stack.op("Transpose", x, perm=[1, 0, 2]) if batch_first else x
        source.dtype = x.dtype
        output, *states = stack(source, hx if name == "lstm" else [hx], params)
        return stack.op("Transpose", output, perm=[1, 0, 2]) if batch_first else output, *states

    return translate


def _packed(name: str) -> Callable[..., Any]:
    def translate(data: Any, batch_sizes: Any, hx: Any, params: Any, *options: Any) -> Any:
        stack, states = _stack(name, *options), hx if name == "lstm" else [hx]
        return onnx_packing.through_padding(stack.op, data, batch_sizes, lambda x, n: stack(x, states, params, n))

    return translate


def _pack(x: Any, lengths: Any, any_order: bool = False) -> Any:
    data, batch_sizes = onnx_packing.pack(op := Builder(), x, lengths, any_order)
    op.notes(data)["steps"] = x.shape[0]
    return data, batch_sizes


def _pad(data: Any, batch_sizes: Any, length: Any, batch: Any, value: float) -> Any:
    op, node = Builder(), origin(length)
    size = length if node is None else str(node.meta["val"])  # as the exporter spells a dynamic size in a shape
    whole, longest = size == op.notes(data).get("steps"), size == batch_sizes.shape[0]
    if data.dtype == ir.DataType.BFLOAT16 and (value or not (whole or longest)):
        data = op("Identity", data)  # without its notes: ONNX Runtime has no Where and no Pad for this dtype
    return onnx_packing.pad(op, data, batch_sizes, None if longest and not whole else length, float(value), whole)


def _lengths_of(batch_sizes: Any, batch: Any) -> Any:
    op = Builder()
    return op("Identity", onnx_packing.lengths_of(op, batch_sizes))


_NAMES = ("rnn_tanh", "rnn_relu", "gru", "lstm")
TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(torch.ops.aten, name).input: _dense(name) for name in _NAMES},
    **{getattr(torch.ops.aten, name).data: _packed(name) for name in _NAMES},
    packed_ops.pack._opoverload: _pack,
    packed_ops.pad._opoverload: _pad,
    packed_ops.lengths_of._opoverload: _lengths_of,
}
