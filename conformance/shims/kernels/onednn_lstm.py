"""oneDNN's LSTM layer as an operator that keeps its workspace, whatever the grad mode around it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
_LSTM = 2
_PAGE = 4096
# Workspace sizes that the formula did not foretell. Such a workspace works only in its own memory.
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


def _without_scratch(workspace: Tensor, x: Tensor, h: Tensor) -> Tensor:
    """Shrinking keeps the memory. So the scratch lies behind the tensor, where writing to it changes no argument."""
    filled, scratch = _workspace_parts(x, h)
    _foreign_layouts.update({len(workspace)} - {filled + scratch})
    return workspace.resize_(filled)


def _with_scratch(workspace: Tensor, x: Tensor, h: Tensor) -> Tensor:
    """A copy of a workspace, such as a hook on saved tensors makes, has lost the memory behind it."""
    size = workspace_bytes(x, h)
    if not workspace.storage_offset() and workspace.untyped_storage().nbytes() in (size, *_foreign_layouts):
        return workspace
    if _foreign_layouts:
        raise RuntimeError("this oneDNN's LSTM workspace has a layout that we do not know, so it cannot be copied")
    return torch.cat([workspace, workspace.new_empty(size - len(workspace))])


def _forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """One direction of one layer: the output, both final states and, with `train`, the workspace."""
    *tensors, reverse, train = arguments
    x, h = tensors[0], tensors[5]
    dense = [(tensor.detach() if tensor.requires_grad else tensor).contiguous() for tensor in tensors]
    with torch.set_grad_enabled(train):  # the kernel reads the grad mode, and ignores its own `train`
        output, last_h, last_c, workspace = aten.mkldnn_rnn_layer.default(
            *dense, reverse, [], _LSTM, h.shape[-1], 1, True, False, False, train
        )
    return output, last_h, last_c, _without_scratch(workspace, x, h) if train else x.new_empty(0, dtype=torch.uint8)


def _fake_forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x, *_, h, c, _, train = arguments
    size = _workspace_parts(x, h)[0] if train else 0
    output = x.new_empty(*x.shape[:2], h.shape[-1])
    return output, h.new_empty(h.shape), c.new_empty(c.shape), x.new_empty(size, dtype=torch.uint8)


def _gradients(tensors: list[Tensor], workspace: Tensor, reverse: bool) -> list[Tensor]:
    """`tensors` are the seven inputs, the three results and their gradients. Gives the inputs' gradients."""
    dense, h = [tensor.contiguous() for tensor in tensors], tensors[5]
    options: tuple[Any, ...] = (reverse, _LSTM, h.shape[-1], 1, True, True, False, [], False)
    found = aten.mkldnn_rnn_layer_backward.default(*dense, *options, _with_scratch(workspace, tensors[0], h))
    return [*found[:4], found[4].clone(), *found[5:]]


def _fake_gradients(tensors: list[Tensor], workspace: Tensor, reverse: bool) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in tensors[:7]]


def _operator(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Without `custom_op`, whose checks on every call cost a small LSTM a tenth of its time."""
    torch.library.define(f"rnn_conformance::{name}", schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(f"rnn_conformance::{name}", "cpu", kernel)
    torch.library.register_fake(f"rnn_conformance::{name}", fake)
    return getattr(torch.ops.rnn_conformance, name).default


onednn_lstm = _operator(
    "onednn_lstm",
    "(Tensor x, Tensor w_ih, Tensor w_hh, Tensor b_ih, Tensor b_hh, Tensor h, Tensor c, bool reverse, bool train)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _fake_forward,
)
onednn_lstm_backward = _operator(
    "onednn_lstm_backward",
    "(Tensor[] tensors, Tensor workspace, bool reverse) -> Tensor[]",
    _gradients,
    _fake_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.reverse, ctx.train = inputs
    ctx.save_for_backward(*tensors, *output)


def _backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    if not ctx.train:
        raise RuntimeError("onednn_lstm needs train=True to be differentiated")
    *tensors, workspace = ctx.saved_tensors
    return (*onednn_lstm_backward([*tensors, *gradients[:3]], workspace, ctx.reverse), None, None)


torch.library.register_autograd(onednn_lstm, _backward, setup_context=_save)
