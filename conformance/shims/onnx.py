"""Fault: the dynamo ONNX exporter unrolls nn.RNN, mistranslates proj_size, and can freeze a dynamic length.
Its float64 and bfloat16 files do not run, and packed sequences do not export. Large weights are not initializers.

Cause: only LSTM and GRU have translations, each a bare native node. For dynamic shapes the exporter swaps their
decompositions, but each operator remembers the kernel it chose first, so that one export changes the next.
Fix: a translation for every RNN operator, in standard operators only. The swap goes, as a rolled loop needs none.
The nodes that put weights in ONNX's order are folded at any size. Where ONNX cannot convert our nodes for an nn.RNN to
the older opset that was asked for, stock PyTorch unrolls it.
"""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from conformance.shims import Claim, Shim
from conformance.shims.kernels.graph_edits import dense_rnns
from conformance.shims.kernels.onnx_sorting import unsorted
from conformance.shims.mechanism.patching import attribute, together

_HAS_EXPORTER = find_spec("onnxscript") is not None
_SWAPS = "torch.export._patches"
_UNROLLED_BY_STOCK = (torch.ops.aten.rnn_tanh.input, torch.ops.aten.rnn_relu.input)


def _registry_class() -> Any:
    return import_module("torch.onnx._internal.exporter._registration").ONNXRegistry


def _export(stock: Callable[..., Any], *arguments: Any, registry: Any = None, **options: Any) -> Any:
    program, opset = stock(*arguments, registry=registry, **options), options.get("opset_version")
    if registry is None or opset in (None, program.model.opset_imports[""]):
        return program
    if any(node.target in _UNROLLED_BY_STOCK for node in dense_rnns(program.exported_program.graph_module)):
        fewer = copy.copy(registry)
        names = [operator.name() for operator in _UNROLLED_BY_STOCK]
        fewer.functions = {name: found for name, found in registry.functions.items() if name not in names}
        with suppress(torch.onnx.OnnxExporterError):  # as for a dynamic length
            unrolled = stock(*arguments, registry=fewer, **options)
            if unrolled.model.opset_imports[""] == opset:
                return unrolled
    return program  # of which the exporter has warned


def _translate(stock: Callable[..., Any], program: Any, **options: Any) -> Any:
    with unsorted(program.graph):
        return stock(program, **options)


def patch() -> AbstractContextManager[None]:
    if not _HAS_EXPORTER:
        return nullcontext()
    from conformance.shims.kernels.onnx_folding import fold_weights
    from conformance.shims.kernels.onnx_translations import TRANSLATIONS

    stock = _registry_class().from_torchlib

    def from_torchlib(cls: type, *args: Any, **kwargs: Any) -> Any:
        registry = stock(*args, **kwargs)
        for operator, translation in TRANSLATIONS.items():
            registry.register_op(operator, translation)
        return registry

    stock_optimize = torch.onnx.ONNXProgram.optimize

    def optimize(program: Any) -> None:
        fold_weights(program.model)
        stock_optimize(program)

    core = import_module("torch.onnx._internal.exporter._core")
    patches = [
        attribute(core, "export", partial(_export, core.export)),
        attribute(
            core, "_exported_program_to_onnx_program", partial(_translate, core._exported_program_to_onnx_program)
        ),
        attribute(_registry_class(), "from_torchlib", classmethod(from_torchlib)),
        attribute(torch.onnx.ONNXProgram, "optimize", optimize),
    ]
    if find_spec(_SWAPS):
        patches.append(attribute(import_module(_SWAPS), "_register_rnn_while_loop_decomposition", _no_swap))
    return together(*patches)


def _no_swap(*arguments: Any) -> AbstractContextManager[None]:
    return nullcontext()


shim = Shim(
    name="onnx",
    fault="ONNX files lack a native nn.RNN, proj_size, float64, bfloat16, packing and a lasting dynamic length",
    patch=patch,
    claims=[
        Claim(["*lstmp", "rnn/{values,options}/{lstmp-*,{gru,lstm}-*-f64*,{tanh,relu,gru,lstm}-*-bf16*}"], "onnx"),
        Claim(
            ["rnn/{dynamic,packed}/*", "rnn/graph/{onnx-node,onnx-initializers,size}-*", "rnn/precision/autocast-*"],
            "onnx",
        ),
        Claim(
            ["rnn/models/tagger", "rnn/inputs/lengths-*", "rnn/properties/padding-*", "rnn/options/size-batch0-*"],
            "onnx",
        ),
    ],
    needs=["loop", "autocast", "inductor-loops", "glue", "packed"],
    has_fault=lambda: (
        _HAS_EXPORTER and not _registry_class().from_torchlib().is_registered(torch.ops.aten.rnn_tanh.input)
    ),
)
