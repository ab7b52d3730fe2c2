"""Fault: a dynamically quantized RNN, cell or Linear layer breaks the graph, and `fullgraph` and export refuse it.

Cause: its weights are packed into script objects, which no tracer can carry.
Fix: `torch.compile` records the call as one operator, which runs PyTorch's own kernel. For an export, the weights are
unpacked into int8 buffers, and the kernel's arithmetic is spelled in ATen's operators, with a `scan` for a dynamic
length. So the program needs PyTorch alone, and the ONNX exporter can take it. TorchScript sees none of this.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NoReturn

import torch
from torch import nn
from torch._dynamo.variables import TorchInGraphFunctionVariable
from torch.ao.nn.quantized import dynamic
from torch.export import ExportedProgram, _trace

from conformance.shims import Claim, Shim
from conformance.shims.kernels.quantized_calls import call_function
from conformance.shims.kernels.quantized_math import OPERATORS, unpacked
from conformance.shims.mechanism.patching import attribute, entry, together
from conformance.shims.mechanism.probes import raises

_MODULES = (dynamic.LSTM, dynamic.GRU, dynamic.RNNCell, dynamic.LSTMCell, dynamic.GRUCell, dynamic.Linear)


@contextmanager
def _unpacking(holder: nn.Module, name: str) -> Iterator[None]:
    """A submodule with buffers takes the place of the script object."""
    with entry(holder._modules, name, unpacked(vars(holder)[name])):
        packed = vars(holder).pop(name)
        try:
            yield
        finally:
            vars(holder)[name] = packed


def _refuse_packed(*arguments: Any) -> NoReturn:
    raise NotImplementedError("A dynamically quantized RNN cannot be exported with a PackedSequence as its input.")


def _export(stock: Callable[..., ExportedProgram], model: nn.Module, *arguments: Any, **options: Any) -> Any:
    holders = {inner: None for module in model.modules() if isinstance(module, _MODULES) for inner in module.modules()}
    weights = [
        _unpacking(holder, name)
        for holder in holders
        for name, value in vars(holder).items()
        if isinstance(value, torch.ScriptObject)
    ]
    calls = OPERATORS | {(rnn, "forward_packed"): _refuse_packed for rnn in (dynamic.LSTM, dynamic.GRU)}
    swaps = [attribute(owner, name, function) for (owner, name), function in calls.items() if weights]
    with together(*weights, *swaps):
        return stock(model, *arguments, **options)


def patch() -> AbstractContextManager[None]:
    return together(
        attribute(TorchInGraphFunctionVariable, "call_function", call_function),
        attribute(_trace, "_export", partial(_export, _trace._export)),
    )


shim = Shim(
    name="quantized",
    fault="dynamically quantized RNNs cannot be compiled with fullgraph or exported",
    patch=patch,
    claims=[
        Claim(
            ["rnn/precision/quantized-*", "rnn/quantization/dynamic-*"],
            ["compile", "inductor", "export", "export-strict", "export-core", "aoti", "onnx"],
        )
    ],
    needs=["inductor-loops"],  # for the `scan` of a dynamic length
    has_fault=lambda: raises(lambda: torch.export.export(dynamic.GRUCell(2, 2), (torch.zeros(1, 2),))),
)
