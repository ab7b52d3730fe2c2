"""Keeping one export from changing the next.

An operator remembers the Python kernel that it first chose. For dynamic shapes the ONNX exporter swaps the kernels of
GRU and LSTM, and they forget neither before nor after. The swapped ones would go on to bypass the shims' fixes.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from conformance.shims.mechanism.patching import attribute, together

_SWAPS, _SWAP = "torch.export._patches", "_register_rnn_while_loop_decomposition"


@contextmanager
def _forgetting() -> Iterator[None]:
    def forget() -> None:
        for operator in (torch.ops.aten.gru.input, torch.ops.aten.lstm.input):
            operator._dispatch_cache.clear()

    forget()
    try:
        yield
    finally:
        forget()


def _swap(stock: Callable[..., AbstractContextManager[None]], *arguments: Any) -> AbstractContextManager[None]:
    return together(_forgetting(), stock(*arguments))


def fresh_kernels() -> AbstractContextManager[None]:
    """For a shim that changes how an RNN is decomposed."""
    if not find_spec(_SWAPS):
        return nullcontext()
    swaps = import_module(_SWAPS)
    return together(_forgetting(), attribute(swaps, _SWAP, partial(_swap, getattr(swaps, _SWAP))))
