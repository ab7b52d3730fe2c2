"""Fault: an exported RNN or cell under autocast does not survive `run_decompositions` or an ONNX export.

Cause: autocast acts on the products inside an RNN, not on the operator. Those second traces keep the operator whole, or
decompose it below autocast, so it gives other dtypes than the graph around it expects. Export also turns oneDNN off
while it traces, and so records float32 for an LSTM that then runs on oneDNN and gives the low dtype.
Fix: record the casts around the operator, and the dtypes that an LSTM will have when the program runs.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import decompositions
from torch.export import ExportedProgram, _trace, exported_program
from torch.utils._pytree import tree_leaves, tree_map_only

from conformance.shims import Claim, Shim
from conformance.shims.kernels.tracing import autocast_dtype, dtypes_of, is_traced, libraries_on, result_dtypes
from conformance.shims.mechanism.patching import attribute, decomposition, together
from conformance.shims.mechanism.probes import raises

_KEYS = ("AutocastCPU", "AutocastCUDA")
_LSTM = torch.ops.aten.lstm.input
_stock_without_backends = _trace._ignore_backend_decomps


def _with_casts(
    operator: Any, dtypes: list[torch.dtype], x: Tensor, hx: Any, weights: Any, *options: Any
) -> tuple[Tensor, ...]:
    """The operator in its weights' dtype, and its results in `dtypes`."""
    wide = tree_leaves(weights)[0].dtype
    with torch._C._DisableAutocast():
        results = operator(*tree_map_only(Tensor, lambda tensor: tensor.to(wide), (x, hx, weights, *options)))
    return tuple(result.to(dtype) for result, dtype in zip(tree_leaves(results), dtypes, strict=True))


def _layers(name: str, x: Tensor, hx: Any, *others: Any) -> Any:
    states = tree_leaves(hx)
    dtypes = result_dtypes(name, x, states, states[0].shape[2] != states[-1].shape[2])
    return _with_casts(getattr(torch.ops.aten, name).input, dtypes, x, hx, *others)


def _cell(name: str, x: Tensor, hx: Any, *others: Any) -> Any:
    dtypes = result_dtypes(name, x, tree_leaves(hx), projected=False, packed=True)[1:]  # neither goes to oneDNN
    results = _with_casts(getattr(torch.ops.aten, f"{name}_cell").default, dtypes, x, hx, *others)
    return results if name == "lstm" else results[0]


@contextmanager
def explicit_autocast() -> Iterator[None]:
    """Eager calls would see this too, so it is for that second trace alone."""
    library = torch.library.Library("aten", "IMPL")
    try:
        for name in ("rnn_tanh", "rnn_relu", "gru", "lstm"):
            for key in _KEYS:
                library.impl(f"{name}.input", partial(_layers, name), key)
            library.impl(f"{name}_cell", partial(_cell, name), "AutocastCPU")  # a GPU's autocast has its own
        yield
    finally:
        library._destroy()


def _traced_lstm(x: Tensor, hx: list[Tensor], *options: Any) -> tuple[Tensor, ...]:
    dtypes = result_dtypes("lstm", x, hx, hx[0].shape[2] != hx[1].shape[2])
    results = decompositions.lstm_impl(x, hx, *options)
    return tuple(result.to(dtype) for result, dtype in zip(results, dtypes, strict=True))


@contextmanager
def _with_dtypes(libraries: frozenset[str]) -> Iterator[None]:
    """The outermost choice holds."""
    token = dtypes_of.set(dtypes_of.get(libraries))
    try:
        yield
    finally:
        dtypes_of.reset(token)


def _without_backends() -> AbstractContextManager[None]:
    """An ONNX file never runs on oneDNN, and its runtimes have few kernels for the low dtype."""
    libraries = libraries_on() - {"onednn"} if torch.onnx.is_in_onnx_export() else libraries_on()
    return together(_with_dtypes(libraries), _stock_without_backends())


def _decompose(
    inner: Callable[..., ExportedProgram], program: ExportedProgram, *args: Any, **kwargs: Any
) -> ExportedProgram:
    """Keeps to the dtypes that the first trace recorded. Only oneDNN gives a cell state another dtype than it took."""
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    lstms = [node for graph in graphs for node in graph.find_nodes(op="call_function", target=_LSTM)]
    lowered = any(node.meta["val"][2].dtype != node.args[1][1].meta["val"].dtype for node in lstms)
    with explicit_autocast(), _with_dtypes(libraries_on() | {"onednn"} if lowered else libraries_on() - {"onednn"}):
        return inner(program, *args, **kwargs)


def patch() -> AbstractContextManager[None]:
    decompose = partial(_decompose, exported_program._decompose_exported_program)  # `kept-state` may have wrapped it
    return together(
        attribute(exported_program, "_decompose_exported_program", decompose),
        attribute(_trace, "_ignore_backend_decomps", _without_backends),
        decomposition(_LSTM, _traced_lstm, lambda x, *_: bool(autocast_dtype(x)) and is_traced(x)),
    )


class _Mixed(nn.RNN):
    def forward(self, x: Any, hx: Any = None) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(x)[0].float()


def decompose_once() -> None:
    x = torch.zeros(2, 2, 2)
    torch.export.export(_Mixed(2, 2), (x,)).run_decompositions().module()(x)


shim = Shim(
    name="autocast",
    fault="an exported RNN or cell under autocast gets the wrong dtypes when it is decomposed",
    patch=patch,
    claims=[
        Claim(["rnn/precision/autocast-*", "rnn/models/speaker-encoder-autocast"], "export-core"),
        Claim("rnn/autocast/cell-*", ["export-core", "onnx"]),
    ],
    has_fault=lambda: raises(decompose_once),
)
