"""oneDNN's LSTM layer as an operator that keeps its workspace, whatever the grad mode around it."""

from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_LSTM = 2
_PAGE = 4096


def workspace_bytes(x: Tensor, h: Tensor) -> int:
    """The size of a float32 layer's workspace: seven arrays, each on pages of its own."""

    def row(width: Any) -> int:
        """Rows are whole cache lines, and never a multiple of 1 KiB, which would collide in the cache."""
        padded = -(-int(width) // 16) * 16
        return padded if padded % 256 else padded + 16

    (length, batch, input_size), hidden_size = x.shape, h.shape[-1]
    steps, states, widest = length * batch, 2 * (length + 1) * batch, row(max(input_size, hidden_size))
    floats = [
        steps * row(4 * hidden_size),
        steps * row(hidden_size),
        *[states * widest] * 3,
        *[states * hidden_size] * 2,
    ]
    return sum((4 * count + _PAGE - 1) // _PAGE for count in floats) * _PAGE


def _fit(workspace: Tensor, x: Tensor, h: Tensor) -> Tensor:
    """Give the workspace the size that tracing foretold. Shrinking keeps the memory, should oneDNN want more."""
    return workspace.resize_(workspace_bytes(x, h))


@torch.library.custom_op("rnn_conformance::onednn_lstm", mutates_args=(), device_types="cpu")
def onednn_lstm(
    x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor, h: Tensor, c: Tensor, reverse: bool, train: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One direction of one layer: the output, both final states and, with `train`, the workspace."""
    tensors = [tensor.detach().contiguous() for tensor in (x, w_ih, w_hh, b_ih, b_hh, h, c)]
    with torch.set_grad_enabled(train):  # the kernel reads the grad mode, and ignores its own `train`
        output, last_h, last_c, workspace = aten.mkldnn_rnn_layer(
            *tensors, reverse, [], _LSTM, h.shape[-1], 1, True, False, False, train
        )
    return (output, last_h, last_c, _fit(workspace, x, h) if train else x.new_empty(0, dtype=torch.uint8))


@onednn_lstm.register_fake
def _(
    x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor, h: Tensor, c: Tensor, reverse: bool, train: bool
) -> Any:
    size = workspace_bytes(x, h) if train else 0
    output = x.new_empty(*x.shape[:2], h.shape[-1])
    return output, h.new_empty(h.shape), c.new_empty(c.shape), x.new_empty(size, dtype=torch.uint8)


@torch.library.custom_op("rnn_conformance::onednn_lstm_backward", mutates_args=(), device_types="cpu")
def onednn_lstm_backward(tensors: list[Tensor], workspace: Tensor, reverse: bool) -> list[Tensor]:
    """`tensors` are the seven inputs, the three results and their gradients. Gives the inputs' gradients."""
    dense = [tensor.contiguous() for tensor in tensors]
    options: tuple[Any, ...] = (reverse, _LSTM, tensors[5].shape[-1], 1, True, True, False, [], False)
    found = aten.mkldnn_rnn_layer_backward(*dense, *options, workspace)
    return [gradient.clone() if index == 4 else gradient for index, gradient in enumerate(found)]


@onednn_lstm_backward.register_fake
def _(tensors: list[Tensor], workspace: Tensor, reverse: bool) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in tensors[:7]]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.reverse, ctx.train = inputs
    ctx.save_for_backward(*tensors, *output)


def _backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    if not ctx.train:
        raise RuntimeError("onednn_lstm needs train=True to be differentiated")
    *tensors, workspace = ctx.saved_tensors
    return (*onednn_lstm_backward([*tensors, *gradients[:3]], workspace, ctx.reverse), None, None)


onednn_lstm.register_autograd(_backward, setup_context=_save)
