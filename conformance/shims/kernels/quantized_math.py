"""The operators of dynamic quantization in ATen's, on weights that are plain tensors.

Each product rounds its whole input to unsigned integers, over the range that this input has, as FBGEMM does. The
integers are then multiplied in float32, which holds their sums exactly up to 2**24.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from conformance.shims.kernels.product_steps import Matrix, Steps
from conformance.shims.kernels.tracing import in_foreign_back_end

_SMALLEST_SCALE = 6.1e-5  # FBGEMM's


class Weight(nn.Module):
    """What a packed linear layer holds: int8 values with their scale and zero point, or float16 ones, and a bias."""

    def __init__(self, packed: Any) -> None:
        super().__init__()
        weight, bias = packed.__getstate__()[0][:2]
        parts = {"weight": weight.int_repr() if weight.is_quantized else weight.half()}
        if weight.is_quantized and weight.qscheme() == torch.per_tensor_affine:
            parts |= {"scale": torch.tensor([weight.q_scale()]), "zero_point": torch.tensor([weight.q_zero_point()])}
        elif weight.is_quantized:
            parts |= {"scale": weight.q_per_channel_scales(), "zero_point": weight.q_per_channel_zero_points()}
        parts["bias"] = torch.zeros(weight.shape[0]) if bias is None else bias
        self.names = list(parts)
        for name, part in parts.items():
            self.register_buffer(name, part if name == "weight" else part.detach().float().clone())

    def tensors(self) -> list[Tensor]:
        return [getattr(self, name) for name in self.names]


class PassWeights(nn.Module):
    """What is packed for one layer of an RNN in one direction."""

    def __init__(self, packed: Any) -> None:
        super().__init__()
        _, _, _, flags, linears = packed.__getstate__()[0]
        self.ih, self.hh = map(Weight, linears)
        self.reduce_range = any(flags)


def unpacked(packed: Any) -> nn.Module:
    return (PassWeights if packed._type().name() == "CellParamsBase" else Weight)(packed)


def _product(levels: int, x: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor) -> Tensor:
    # With float64, each rounding is eager's. Many a runtime has none, and would not have eager's sigmoid either.
    wide = torch.float32 if torch.onnx.is_in_onnx_export() or in_foreign_back_end() else torch.float64
    low, high = x.min().clamp(max=0).to(wide), x.max().clamp(min=0).to(wide)
    step = (high - low) / levels
    zero = torch.round(-low / step.clamp(min=1e-30))
    scale = step.clamp(min=_SMALLEST_SCALE).float()
    # The ends of the range may round one level past it, and FBGEMM lets them.
    rounded = (x.to(wide) * scale.reciprocal().to(wide) + zero).float().round().clamp(0, 255)
    sums = nn.functional.linear(rounded - zero.float(), weight)
    return (sums.to(wide) * (scale * weight_scale).to(wide) + bias.to(wide)).float()


def _matrix(tensors: Sequence[Tensor]) -> Matrix:
    weight, *rest = tensors
    if weight.is_floating_point():
        return [weight.float(), *rest]
    scale, zero_point, bias = rest
    return [weight.float() - zero_point[:, None], scale, bias]


@torch.compiler.allow_in_graph  # so a strict export traces it as a non-strict one does
def _compute(
    kind: str, x: Tensor, states: Sequence[Tensor], weights: Sequence[Sequence[Tensor]], reduced: bool, *options: Any
) -> list[Tensor]:
    """A linear layer, a cell, or with the `options` of `Steps.stack` a whole RNN. None of them has a gradient."""
    if x.dtype != torch.float32:
        raise TypeError(f"A dynamically quantized module takes float32, not {x.dtype}.")
    levels = 127 if reduced and torch.backends.quantized.engine != "qnnpack" else 255  # which never reduces the range
    product: Any = nn.functional.linear if weights[0][0].is_floating_point() else partial(_product, levels)
    x, states, matrices = x.detach(), [state.detach() for state in states], list(map(_matrix, weights))
    with torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else nullcontext():
        if kind == "linear":
            return [product(x, *matrices[0])]
        if not options:
            return Steps(kind, product).cell(x, states, matrices)
        return Steps(kind, product).stack(x, states, list(zip(matrices[::2], matrices[1::2], strict=True)), *options)


def _layers(kind: str, x: Tensor, hx: Any, params: Any, *options: Any, **_: Any) -> tuple[Tensor, ...]:
    _, _, dropout, train, bidirectional, batch_first = options
    states, weights = list(hx) if kind == "lstm" else [hx], [w.tensors() for own in params for w in (own.ih, own.hh)]
    layout = dropout if train else 0.0, bidirectional, batch_first
    return tuple(_compute(kind, x, states, weights, params[0].reduce_range, *layout))


def _cell(kind: str, x: Tensor, hx: Any, ih: Weight, hh: Weight, *unused_biases: Tensor) -> Any:
    state = _compute(kind, x, list(hx) if kind == "lstm" else [hx], [ih.tensors(), hh.tensors()], True)
    return tuple(state) if kind == "lstm" else state[0]


def _linear(x: Tensor, weight: Weight, reduce_range: bool = False) -> Tensor:
    return _compute("linear", x, [], [weight.tensors()], reduce_range)[0]


#: By the place where the modules look each operator up. They take its arguments, with weights that are `unpacked`.
OPERATORS: dict[tuple[Any, str], Callable[..., Any]] = {
    (torch, "quantized_gru"): partial(_layers, "gru"),
    (torch, "quantized_lstm"): partial(_layers, "lstm"),
    (torch.ops.quantized, "quantized_rnn_tanh_cell_dynamic"): partial(_cell, "tanh"),
    (torch.ops.quantized, "quantized_rnn_relu_cell_dynamic"): partial(_cell, "relu"),
    (torch.ops.quantized, "quantized_gru_cell_dynamic"): partial(_cell, "gru"),
    (torch.ops.quantized, "quantized_lstm_cell_dynamic"): partial(_cell, "lstm"),
    (torch.ops.quantized, "linear_dynamic"): _linear,
    (torch.ops.quantized, "linear_dynamic_fp16"): _linear,
}
