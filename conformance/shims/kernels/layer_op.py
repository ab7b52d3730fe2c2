"""One direction of one layer as a single operator with a backward pass of its own, for `torch.compile`."""

from typing import Any

import torch
from torch import Tensor

from conformance.shims.kernels import loops


def _buffers(kind: str, inputs: Tensor, h: Tensor, c: Tensor | None) -> list[Tensor]:
    hidden_size = (h if c is None else c).shape[-1]
    widths = h.shape[-1], h.shape[-1], loops.SAVED_WIDTH[kind] * hidden_size
    return [inputs.new_empty(*inputs.shape[:2], width) for width in widths]


@torch.library.custom_op("rnn_conformance::rnn_layer", mutates_args=())
def rnn_layer(
    kind: str, inputs: Tensor, h: Tensor, c: Tensor | None, w_hh: Tensor, extra: Tensor | None, reverse: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Every step's h and the last c (or the last h, without a c). Then, for the backward pass, each h and the gates.

    The first two are the caller's to change, so the backward pass reads neither.

    `inputs` has all biases added, but for the one that a GRU's reset gate scales. That one is `extra`, which for an
    LSTM is the projection.
    """
    result, output, saved = _buffers(kind, inputs, h, c)
    layer = loops.Layer(h, c, w_hh, extra if kind == "lstm" else None, reverse)
    with torch.inference_mode():  # spares each view and in-place call its bookkeeping
        if kind == "lstm":
            cell = loops.lstm_forward(layer, inputs, saved, output)
        elif kind == "gru":
            loops.gru_forward(layer, inputs, saved, output, inputs.new_zeros(()) if extra is None else extra)
        else:
            loops.plain_forward(layer, inputs, saved, output, kind)
    last = cell if kind == "lstm" else output[0 if reverse else -1]
    return result.copy_(output), last.clone(memory_format=torch.contiguous_format), output, saved


@rnn_layer.register_fake
def _(kind: str, inputs: Tensor, h: Tensor, c: Tensor | None, w_hh: Tensor, extra: Tensor | None, reverse: bool) -> Any:
    result, output, saved = _buffers(kind, inputs, h, c)
    return result, inputs.new_empty((h if c is None else c).shape), output, saved


@torch.library.custom_op("rnn_conformance::rnn_layer_backward", mutates_args=())
def rnn_layer_backward(
    kind: str,
    output: Tensor,
    saved: Tensor,
    h: Tensor,
    c: Tensor | None,
    w_hh: Tensor,
    extra: Tensor | None,
    reverse: bool,
    d_output: Tensor,
    d_c: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:  # not a list, for which `vmap` has no fallback
    """The gradients of `inputs`, `h`, `c`, `w_hh` and `extra`. Those of absent ones are empty."""
    layer = loops.Layer(h, c, w_hh, extra if kind == "lstm" else None, reverse)
    d_extra, size = output.new_empty(0), h.shape[-1]
    if kind != "lstm":  # `d_c` is then the gradient of the last h
        d_output = d_output.clone(memory_format=torch.contiguous_format)
        d_output[0 if reverse else -1] += d_c
    if kind == "lstm":
        d_inputs, d_h, d_c, d_extra = loops.lstm_backward(layer, saved, d_output, d_c)
        d_recurrent = d_inputs
    elif kind == "gru":
        d_gates, d_h = loops.gru_backward(layer, saved, output, d_output)
        d_inputs = torch.cat([d_gates[..., : 2 * size], d_gates[..., 3 * size :]], -1)
        d_recurrent = d_gates[..., : 3 * size]
        d_extra = d_extra if extra is None else d_gates[..., 2 * size : 3 * size].sum((0, 1))
    else:
        d_inputs, d_h = loops.plain_backward(layer, output, d_output, kind)
        d_recurrent = d_inputs
    found = (
        d_inputs,
        d_h,
        output.new_empty(0) if c is None else d_c,
        layer.weight_gradient(d_recurrent, output),
        d_extra,
    )
    return tuple(gradient.contiguous() for gradient in found)  # type: ignore[return-value]


@rnn_layer_backward.register_fake
def _(
    kind: str,
    output: Tensor,
    saved: Tensor,
    h: Tensor,
    c: Tensor | None,
    w_hh: Tensor,
    extra: Tensor | None,
    *rest: Any,
) -> tuple[Tensor, ...]:
    others = [output.new_empty(0 if tensor is None else tensor.shape) for tensor in (h, c, w_hh, extra)]
    return output.new_empty(*output.shape[:2], w_hh.shape[0]), *others


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.kind, _, *tensors, ctx.reverse = inputs
    ctx.save_for_backward(*output[2:], *tensors)
    ctx.mark_non_differentiable(*output[2:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, d_output: Tensor | None, d_c: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    output, saved, h, c, w_hh, extra = ctx.saved_tensors
    d_output = torch.zeros_like(output) if d_output is None else d_output
    d_c = output.new_zeros((h if c is None else c).shape) if d_c is None else d_c
    found = rnn_layer_backward(ctx.kind, output, saved, h, c, w_hh, extra, ctx.reverse, d_output, d_c)
    return (
        None,
        *(None if tensor is None else g for g, tensor in zip(found, (output, h, c, w_hh, extra), strict=True)),
        None,
    )


rnn_layer.register_autograd(_backward, setup_context=_save)
