"""Shims as someone else would write them, good and bad."""

from contextlib import nullcontext
from unittest import mock

import torch

from conformance.shims import Claim, Shim

A_CRASH = Claim("rnn/inputs/operator-state-lstm", "eager")


def doubled_relu():
    stock = torch.nn.RNN.forward
    return mock.patch.object(torch.nn.RNN, "forward", lambda *arguments: tuple(2 * t for t in stock(*arguments)))


def fails_to_apply():
    raise RuntimeError("cannot patch")


idle = Shim("idle", "claims a fix and does nothing", nullcontext, [A_CRASH])
obsolete = Shim("obsolete", "fixes what works", nullcontext, [Claim("rnn/values/gru-uni-l1-f32", "eager")])
breaker = Shim("breaker", "doubles nn.RNN", doubled_relu, [Claim("rnn/values/gru-uni-l1-f32", "eager")])
corrupts_tanh = Shim("corrupts-tanh", "", lambda: mock.patch.object(torch, "tanh", torch.sin), [])
allows_rnn = Shim("allows-rnn", "", lambda: torch._dynamo.config.patch(allow_rnn=True), [])
unappliable = Shim("unappliable", "", fails_to_apply, [])


def state_as_a_view():
    stock = torch.nn.RNNBase.__call__

    def call(rnn, x, *state):
        output, last = stock(rnn, x, *state)
        plain = isinstance(last, torch.Tensor) and isinstance(x, torch.Tensor) and len(last) == 1
        return output, output.narrow(int(rnn.batch_first and x.dim() == 3), -1, 1).reshape_as(last) if plain else last

    return mock.patch.object(torch.nn.RNNBase, "__call__", call)


aliases = Shim("aliases", "returns h_n as a view of the output", state_as_a_view, [])
