"""oneDNN's LSTM layer as an operator whose workspace stays out of the graph.

Only oneDNN knows that workspace's size and layout, and its backward pass writes to it. So the graph carries a ticket,
which holds the workspace for as long as the ticket's memory lives. A ticket serves one backward pass. For one that has
been used, or copied by a hook on saved tensors, the forward pass runs again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

aten = torch.ops.aten
_LSTM = 2
_INPUTS = "Tensor x, Tensor w_ih, Tensor w_hh, Tensor b_ih, Tensor b_hh, Tensor h, Tensor c"
# By a ticket's storage: results that no caller can write to, and the workspace.
_held = WeakIdKeyDictionary()


def _dense(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [(tensor.detach() if tensor.requires_grad else tensor).contiguous() for tensor in tensors]


def _run(dense: list[Tensor], reverse: bool, train: bool) -> Any:
    with torch.set_grad_enabled(train):  # the kernel reads the grad mode, and ignores its own `train`
        return aten.mkldnn_rnn_layer.default(
            *dense, reverse, [], _LSTM, dense[5].shape[-1], 1, True, False, False, train
        )


def _forward(*arguments: Any) -> tuple[Tensor, ...]:
    """One direction of one layer: the output, both final states and the ticket."""
    *tensors, reverse, train = arguments
    kept, ticket = _run(_dense(tensors), reverse, train), tensors[0].new_zeros(1)
    if not train:
        return (*kept[:3], ticket)
    _held[ticket.untyped_storage()] = kept
    return (*(result.clone() for result in kept[:3]), ticket)


def _fake_forward(*arguments: Any) -> tuple[Tensor, ...]:
    x, *_, h, c, _, _ = arguments
    return x.new_empty(*x.shape[:2], h.shape[-1]), h.new_empty(h.shape), c.new_empty(c.shape), x.new_empty(1)


def _gradients(*arguments: Any) -> tuple[Tensor, ...]:
    """Of the seven inputs. No argument is a list, for which `vmap` has no fallback."""
    *tensors, ticket, reverse = arguments
    inputs, cotangents = _dense(tensors[:7]), _dense(tensors[7:])
    *results, workspace = _held.pop(ticket.untyped_storage(), None) or _run(inputs, reverse, True)
    options: tuple[Any, ...] = (reverse, _LSTM, inputs[5].shape[-1], 1, True, True, False, [], False)
    found = aten.mkldnn_rnn_layer_backward.default(*inputs, *results, *cotangents, *options, workspace)
    return (*found[:4], found[4].clone(), *found[5:])


def _fake_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in arguments[:7])


def _operator(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Without `custom_op`, whose checks on every call cost a small LSTM a tenth of its time."""
    torch.library.define(f"rnn_conformance::{name}", schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(f"rnn_conformance::{name}", "cpu", kernel)
    torch.library.register_fake(f"rnn_conformance::{name}", fake)
    return getattr(torch.ops.rnn_conformance, name).default


onednn_lstm = _operator(
    "onednn_lstm",
    f"({_INPUTS}, bool reverse, bool train) -> (Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _fake_forward,
)
onednn_lstm_backward = _operator(
    "onednn_lstm_backward",
    f"({_INPUTS}, Tensor d_y, Tensor d_h, Tensor d_c, Tensor ticket, bool reverse) -> ({', '.join(['Tensor'] * 7)})",
    _gradients,
    _fake_gradients,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.reverse, _ = inputs
    ctx.save_for_backward(*tensors, output[3])
    ctx.mark_non_differentiable(output[3])


def _backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    *tensors, ticket = ctx.saved_tensors
    return (*onednn_lstm_backward(*tensors, *gradients[:3], ticket, ctx.reverse), None, None)


torch.library.register_autograd(onednn_lstm, _backward, setup_context=_save)
