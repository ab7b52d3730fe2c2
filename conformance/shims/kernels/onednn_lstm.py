"""oneDNN's LSTM layer as an operator that keeps its workspace, whatever the grad mode around it."""

from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_LSTM = 2
_PAGE = 4096
# Workspace sizes that the formula did not foretell. After one, we no longer know which part is scratch.
_foreign_layouts: set[int] = set()


def _workspace_parts(x: Tensor, h: Tensor) -> tuple[int, int]:
    """The bytes of a float32 layer's workspace that the forward pass fills, and of the backward pass's scratch."""

    def row(width: Any) -> int:
        """Rows are whole cache lines, and never a multiple of 1 KiB, which would collide in the cache."""
        padded = -(-int(width) // 16) * 16
        return padded if padded % 256 else padded + 16

    def paged(*floats: int) -> int:
        return sum((4 * count + _PAGE - 1) // _PAGE for count in floats) * _PAGE

    (length, batch, input_size), hidden_size = x.shape, h.shape[-1]
    steps, states = length * batch, 2 * (length + 1) * batch
    hiddens, cells = states * row(max(input_size, hidden_size)), states * hidden_size
    return paged(steps * row(4 * hidden_size), steps * row(hidden_size), hiddens, cells), paged(hiddens, hiddens, cells)


def workspace_bytes(x: Tensor, h: Tensor) -> int:
    return sum(_workspace_parts(x, h))


def _fit(workspace: Tensor, x: Tensor, h: Tensor) -> Tensor:
    """The workspace at the size that tracing foretold, with its scratch zeroed."""
    filled, scratch = _workspace_parts(x, h)
    if len(workspace) != filled + scratch:
        _foreign_layouts.add(len(workspace))
        return workspace.resize_(filled + scratch)  # shrinking keeps the memory, should oneDNN want more
    workspace[filled:].zero_()
    return workspace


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
    # An operator must leave its arguments as they were, and zeroing the scratch again is cheaper than a copy.
    if not _foreign_layouts:
        workspace.data[_workspace_parts(tensors[0], tensors[5])[0] :].zero_()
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
