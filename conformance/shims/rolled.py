"""Fault: graph size and compile time grow with the length, and the length can never be dynamic.

Cause: the decompositions loop over the steps in Python, so tracing records each step and fixes their number.
Fix: record a layer as one loop. For `torch.compile` that is one operator with a hand-written backward pass, which
runs on PyTorch's kernels. For a graph that is saved it is `scan`, so that the file needs PyTorch alone.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import decompositions
from torch.export import exported_program

from conformance.shims import Claim, Shim
from conformance.shims.kernels.autocast import explicit_autocast
from conformance.shims.kernels.glue import uncompiled_glue
from conformance.shims.kernels.layer_op import rnn_layer
from conformance.shims.kernels.layer_scan import scan_layer, unshared_scan_outputs
from conformance.shims.kernels.tracing import graph_leaves_the_process, result_dtypes
from conformance.shims.mechanism.patching import attribute, together
from conformance.shims.mechanism.probes import traced_operators


def _layer(
    kind: str, x: Tensor, state: Sequence[Tensor], params: Sequence[Tensor], has_biases: bool, reverse: bool
) -> list[Tensor]:
    """The output and the final states. Half types are computed in float32, and rounded once."""
    torch._check(x.shape[0] != 0, lambda: "Expected sequence length to be larger than 0 in RNN")
    torch._check(state[0].shape[0] == x.shape[1], lambda: "The hidden state's batch size is not the input's")
    dtypes = result_dtypes(kind, x, state, len(params) % 2 == 1)
    wide = torch.promote_types(x.dtype, torch.float32)
    h, c = state[0].to(wide), state[1].to(wide) if kind == "lstm" else None
    w_ih, w_hh, *rest = (weight.to(wide) for weight in params)
    bias, extra = None, rest[-1] if len(rest) % 2 else None
    if has_biases and kind == "gru":
        outside, extra = rest[1].split([2 * w_hh.shape[1], w_hh.shape[1]])
        bias = rest[0] + torch.cat([outside, torch.zeros_like(extra)])
    elif has_biases:
        bias = rest[0] + rest[1]
    with torch._C._DisableAutocast():
        loop = scan_layer if graph_leaves_the_process() else rnn_layer
        # A saved graph has no guard on strides, so it copies even an example that was contiguous.
        x = x.clone(memory_format=torch.contiguous_format) if loop is scan_layer else x.contiguous()
        inputs = nn.functional.linear(x.to(wide), w_ih, bias)
        output, last = loop(kind, inputs, h, c, w_hh, extra, reverse)[:2]
    # The gradient of a selection is as large as the whole output, so the operator gives the last h where it can.
    results: list[Any] = [
        output,
        last if loop is rnn_layer and c is None else output.select(0, 0 if reverse else -1),
        last,
    ]
    return [result.to(dtype) for result, dtype in zip(results, dtypes, strict=False)]


def one_layer_rnn(
    x: Tensor, hidden: Tensor, params: Sequence[Tensor], has_biases: bool, hidden_fn: Any, reverse: bool = False
) -> list[Tensor]:
    kind = "gru" if hidden_fn is decompositions.gru_cell else hidden_fn
    return _layer(kind, x, [hidden], params, has_biases, reverse)


def rnn_cell(nonlinearity: Callable[..., Tensor]) -> str:
    """In place of a step to call, `one_layer_rnn` needs only its name."""
    return nonlinearity.__name__


def one_layer_lstm(
    x: Tensor, hidden: Sequence[Tensor], params: Sequence[Tensor], has_biases: bool, reverse: bool = False
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    output, h, c = _layer("lstm", x, hidden, params, has_biases, reverse)
    return output, (h, c)


def patch() -> AbstractContextManager[None]:
    retrace = explicit_autocast()(exported_program._decompose_exported_program)
    return together(
        *(attribute(decompositions, f.__name__, f) for f in (one_layer_rnn, rnn_cell, one_layer_lstm)),
        attribute(exported_program, "_decompose_exported_program", retrace),
        uncompiled_glue(),
        unshared_scan_outputs(),
    )


shim = Shim(
    name="rolled",
    fault="RNNs are unrolled, so graphs grow with the length and the length cannot be dynamic",
    patch=patch,
    claims=[
        Claim("rnn/dynamic/*", ["compile", "inductor", "export", "export-strict", "export-core", "aoti"]),
        Claim("guards/{recompiles/lengths,tracing/unrolling}-*", ["compile", "inductor"]),
        Claim(["rnn/graph/size-*", "rnn/options/strided-*"], "export-core"),
        Claim(["rnn/precision/autocast-*", "rnn/models/speaker-encoder-autocast"], "export-core"),
        Claim("meta/kernels/symbolic-dense-*", "eager"),
    ],
    needs=["onednn"],
    has_fault=lambda: len(traced_operators(nn.GRU(2, 2), 3)) > len(traced_operators(nn.GRU(2, 2), 2)),
)
