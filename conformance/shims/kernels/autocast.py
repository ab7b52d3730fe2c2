"""Autocast for RNN operators when an exported program is traced again, as `run_decompositions` and ONNX export do.

Autocast acts on the products inside an RNN, not on the operator. That trace keeps the operator whole, or decomposes it
below autocast, so it gives other dtypes than the graph around it expects. Here the casts are recorded around it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from conformance.shims.kernels.tracing import result_dtypes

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
