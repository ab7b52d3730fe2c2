"""Fault: a compiled or decomposed RNN silently trains without its dropout.

Cause: `_rnn_helper` in torch/_decomp/decompositions.py keeps the rate only if `num_layers < i - 1`, which no layer
index `i` satisfies.
Fix: drop out the input of every layer but the first. An exported program may be decomposed once the shim is off, so it
gets one RNN operator a layer, with the dropout between them.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import decompositions

from conformance.shims import Claim, Shim
from conformance.shims.kernels.graph_edits import after_export
from conformance.shims.kernels.kernel_choices import fresh_kernels
from conformance.shims.kernels.single_layers import expose_dropout
from conformance.shims.mechanism.patching import attribute, together
from conformance.shims.mechanism.probes import traced_operators

_stock = decompositions._rnn_helper


def rnn_helper(
    input: Tensor,
    hidden: Sequence[Any],
    params: Sequence[Any],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    layer_fn: Callable[..., Any],
) -> tuple[Tensor, list[Any]]:
    """Hands the stock helper one layer at a time, where it has no dropout to lose."""
    x, finals, directions = input.transpose(0, 1) if batch_first else input, [], 2 if bidirectional else 1
    for depth in range(num_layers):
        if depth and train and dropout:
            x = torch.dropout(x, dropout, True)
        own = slice(depth * directions, (depth + 1) * directions)
        x, states = _stock(x, hidden[own], params[own], has_biases, 1, 0.0, train, bidirectional, False, layer_fn)
        finals += states
    return x.transpose(0, 1) if batch_first else x, finals


def patch() -> AbstractContextManager[None]:
    return together(attribute(decompositions, "_rnn_helper", rnn_helper), after_export(expose_dropout), fresh_kernels())


def has_fault() -> bool:
    operators = traced_operators(nn.GRU(2, 2, num_layers=2, dropout=0.5).train(), length=1)
    return not any("dropout" in name or "bernoulli" in name for name in operators)


shim = Shim(
    name="dropout",
    fault="decomposed RNNs lose the dropout between their layers",
    patch=patch,
    claims=[Claim(["rnn/dropout/*", "guards/stale/{mode,dropout}-*"], ["compile", "inductor", "export-core", "aoti"])],
    has_fault=has_fault,
)
