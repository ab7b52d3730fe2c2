"""Fault: an exported RNN under autocast does not survive `run_decompositions` or an ONNX export.

Cause: autocast acts on the products inside an RNN, not on the operator. Those second traces keep the operator whole, or
decompose it below autocast, so it gives other dtypes than the graph around it expects.
Fix: record the casts around the operator.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import exported_program

from conformance.shims import Claim, Shim
from conformance.shims.kernels.tracing import result_dtypes
from conformance.shims.mechanism.patching import attribute
from conformance.shims.mechanism.probes import raises

_KEYS = ("AutocastCPU", "AutocastCUDA")


def _autocast(name: str, x: Tensor, hx: Any, params: list[Tensor], *options: Any) -> Any:
    operator = getattr(torch.ops.aten, name).input
    states = list(hx) if name == "lstm" else [hx]
    dtypes = result_dtypes(name, x, states, states[0].shape[2] != states[-1].shape[2])
    with torch._C._DisableAutocast():
        x, *states = (tensor.to(params[0].dtype) for tensor in (x, *states))
        results = operator(x, states if name == "lstm" else states[0], params, *options)
    return tuple(result.to(dtype) for result, dtype in zip(results, dtypes, strict=True))


@contextmanager
def explicit_autocast() -> Iterator[None]:
    """Eager calls would see this too, so it is for that second trace alone."""
    library = torch.library.Library("aten", "IMPL")
    try:
        for name in ("rnn_tanh", "rnn_relu", "gru", "lstm"):
            for key in _KEYS:
                library.impl(f"{name}.input", partial(_autocast, name), key)
        yield
    finally:
        library._destroy()


def patch() -> AbstractContextManager[None]:
    retrace = explicit_autocast()(exported_program._decompose_exported_program)
    return attribute(exported_program, "_decompose_exported_program", retrace)


class _Mixed(nn.RNN):
    def forward(self, x: Any, hx: Any = None) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x)[0].float()


def decompose_once() -> None:
    x = torch.zeros(2, 2, 2)
    torch.export.export(_Mixed(2, 2), (x,)).run_decompositions().module()(x)


shim = Shim(
    name="autocast",
    fault="an exported RNN under autocast gets the wrong dtypes when it is decomposed",
    patch=patch,
    claims=[Claim(["rnn/precision/autocast-*", "rnn/models/speaker-encoder-autocast"], "export-core")],
    has_fault=lambda: raises(decompose_once),
)
