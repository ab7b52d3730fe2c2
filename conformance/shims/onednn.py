"""Fault: a compiled LSTM cannot be trained unless its input requires a gradient, and fails in bfloat16 on many CPUs.

Cause: the decomposition picks oneDNN's layer whenever the input needs no gradient, whatever the weights need and
whatever the CPU can do. That kernel keeps its workspace only in grad mode, and compiled code runs without grad mode.
Fix: pick oneDNN for float32 alone, through an operator that keeps the workspace when a backward pass may follow.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import decompositions
from torch.fx.experimental.symbolic_shapes import statically_known_true

from conformance.shims import Claim, Shim
from conformance.shims.kernels.kernel_choices import fresh_kernels
from conformance.shims.kernels.onednn_lstm import onednn_lstm
from conformance.shims.kernels.tracing import (
    autocast_dtype,
    check_sizes,
    graph_leaves_the_process,
    in_foreign_back_end,
    is_traced,
    needs_gradient,
    onednn_is_on,
    suits_our_operators,
)
from conformance.shims.mechanism.patching import attribute, together
from conformance.shims.mechanism.probes import raises

_stock_select = decompositions.select_one_layer_lstm_function


def one_layer(
    x: Tensor, hidden: Sequence[Tensor], params: Sequence[Tensor], has_biases: bool, reverse: bool = False
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    check_sizes(x, hidden)  # the kernel does not, and would read past the end
    w_ih, w_hh, *biases = params
    biases = biases or [w_ih.new_zeros(w_ih.shape[0])] * 2
    train = needs_gradient([x, *hidden, *params])
    output, h, c, _ = onednn_lstm(x, w_ih, w_hh, *biases, *hidden, reverse, train)
    return output, (h, c)


def select_layer(x: Tensor, hx: Sequence[Tensor], params: Sequence[Sequence[Tensor]]) -> Callable[..., Any]:
    tensors = [x, *hx, *(weight for layer in params for weight in layer)]
    if not is_traced(x):
        return _stock_select(x, hx, params)
    suits = (
        suits_our_operators(*tensors)
        and onednn_is_on()
        and all(tensor.device.type == "cpu" and tensor.dtype == torch.float32 for tensor in tensors)
        and len(params[0]) % 2 == 0  # no projection
        and autocast_dtype(x) is None
        and not statically_known_true(x.numel() == 0)
    )
    ours = suits and not graph_leaves_the_process() and not in_foreign_back_end()
    return one_layer if ours else decompositions.one_layer_lstm


def train_once() -> None:
    with torch._dynamo.config.patch(allow_rnn=True):
        torch.compile(nn.LSTM(2, 2), backend="aot_eager")(torch.zeros(1, 2, 2))[0].sum().backward()


shim = Shim(
    name="onednn",
    fault="a compiled LSTM has no backward pass on oneDNN, and is sent there even if the CPU lacks its dtype",
    patch=lambda: together(attribute(decompositions, "select_one_layer_lstm_function", select_layer), fresh_kernels()),
    claims=[
        Claim(["rnn/gradients/only-*-lstm", "rnn/models/speaker-encoder-training"], ["compile", "inductor"]),
        Claim("rnn/inputs/sequence-lstm", ["compile", "inductor"]),
        Claim(
            ["rnn/{values,options}/lstm-*-bf16*", "rnn/options/size-batch0-lstm"],
            ["compile", "inductor", "export-core", "aoti"],
        ),
        Claim(["rnn/precision/autocast-lstm", "rnn/models/speaker-encoder-autocast"], ["compile", "inductor", "aoti"]),
    ],
    has_fault=lambda: raises(train_once),
)
