"""Fault: the dynamo ONNX exporter unrolls nn.RNN, mistranslates proj_size, and can freeze a dynamic length.
Its float64 and bfloat16 files do not run, and packed sequences do not export. Large weights are not initializers.
A file forgets a kept state, takes sizes at which it is wrong, and may have another opset than was asked for.

Cause: only LSTM and GRU have translations, each a bare native node. For dynamic shapes the exporter swaps their
decompositions, but each operator remembers the kernel it chose first, so that one export changes the next. It drops
a program's writes and its guards, and only warns where ONNX cannot convert a file to an older opset.
Fix: a translation for every RNN operator, in standard operators only. The swap goes, as a rolled loop needs none.
The nodes that put weights in ONNX's order are folded at any size. A state becomes an input and an output, a guard
becomes nodes that refuse, and opsets from 11 on have a converter of our own. ONNX Runtime's quantizer learns to store
the weights of RNN and GRU nodes in 8 bits.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from conformance.shims import Claim, Shim
from conformance.shims.kernels.onnx_quantizer import reaching_native_nodes
from conformance.shims.kernels.onnx_sorting import unsorted
from conformance.shims.mechanism.patching import attribute, together

_HAS_EXPORTER = find_spec("onnxscript") is not None
_SWAPS = "torch.export._patches"


def _registry_class() -> Any:
    return import_module("torch.onnx._internal.exporter._registration").ONNXRegistry


def _translate(stock: Callable[..., Any], program: Any, **options: Any) -> Any:
    with unsorted(program.graph):
        return stock(program, **options)


def patch() -> AbstractContextManager[None]:
    if not _HAS_EXPORTER:
        return nullcontext()
    from conformance.shims.kernels.onnx_export import export
    from conformance.shims.kernels.onnx_folding import fold_weights
    from conformance.shims.kernels.onnx_guards import watching_branches
    from conformance.shims.kernels.onnx_streaming import own_inputs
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
    axes = import_module("torch.onnx._internal.exporter._dynamic_shapes")
    passes = import_module("torch.onnx._internal.exporter._ir_passes")
    stock_names = axes.create_rename_mapping
    patches = [
        attribute(core, "export", partial(export, core.export)),
        attribute(axes, "create_rename_mapping", lambda inputs, shapes: stock_names(own_inputs(inputs), shapes)),
        watching_branches(),
        reaching_native_nodes(),
        attribute(passes, "_all_values", partial(_all_values, passes._all_values)),
        attribute(
            core, "_exported_program_to_onnx_program", partial(_translate, core._exported_program_to_onnx_program)
        ),
        attribute(_registry_class(), "from_torchlib", classmethod(from_torchlib)),
        attribute(torch.onnx.ONNXProgram, "optimize", optimize),
    ]
    if find_spec(_SWAPS):
        patches.append(attribute(import_module(_SWAPS), "_register_rnn_while_loop_decomposition", _no_swap))
    return together(*patches)


def _all_values(stock: Callable[[Any], Any], model: Any) -> list[Any]:
    """Those whose sizes get the user's names. Stock PyTorch misses a loop's arguments, so one size has two names."""
    return [*stock(model), *(value for body in model.graph.subgraphs() for value in body.inputs)]


def _no_swap(*arguments: Any) -> AbstractContextManager[None]:
    return nullcontext()


shim = Shim(
    name="onnx",
    fault="ONNX files lack a native nn.RNN, proj_size, float64, bfloat16, packing, a kept state and checks of sizes",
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
        Claim(["rnn/sizes/*", "rnn/state/streamed-*", "rnn/quantization/reach-onnxruntime-gru-*"], "onnx"),
    ],
    needs=["loop", "autocast", "inductor-loops", "glue", "packed"],
    has_fault=lambda: (
        _HAS_EXPORTER and not _registry_class().from_torchlib().is_registered(torch.ops.aten.rnn_tanh.input)
    ),
)
