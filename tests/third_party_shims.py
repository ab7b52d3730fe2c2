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
unappliable = Shim("unappliable", "", fails_to_apply, [])
