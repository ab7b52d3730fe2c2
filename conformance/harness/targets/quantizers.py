"""The quantizers that requirements apply, each as its manual says, and the truth about a model that one has made.

Each skips the case where its package or API is absent. None is imported before a case needs it.
"""

import copy
import logging
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from conformance import shims
from conformance.harness.cases.case import Case
from conformance.harness.cases.oracle import Expected, Oracle, Sum
from conformance.harness.core.errors import describe
from conformance.harness.core.failure import attempt, skip
from conformance.harness.core.packages import missing_packages
from conformance.harness.core.values import leaves
from conformance.harness.core.verdicts import Stage
from conformance.harness.pytorch.compat import tree_map
from conformance.harness.targets.routes.base import Dims, Inputs
from conformance.harness.targets.routes.export import dynamic_shapes
from conformance.harness.targets.routes.graphs import expecting_rnn
from conformance.harness.targets.routes.onnx import OnnxFile
from conformance.harness.targets.subject import Subject

_QCONFIGS = {"tensor": "default", "channel": "per_channel", "float16": "float16"}
_RNN_OPERATORS = ("rnn_tanh", "rnn_relu", "gru", "lstm")


class AsInEager(Oracle):
    """For a quantized model, whose roundings no equation gives: what a copy of it returns in eager PyTorch."""

    def __init__(self, model: nn.Module, precision: torch.dtype, names: Sequence[str]) -> None:
        self.module, self.dtype, self.precision, self._names = copy.deepcopy(model), torch.float32, precision, names

    def renewed(self, model: nn.Module) -> Oracle:
        return self

    def __call__(self, *inputs: Tensor) -> Expected:
        with shims.suspended(), torch.no_grad():
            values = tree_map(Tensor.double, self.module(*inputs))
        sums = [Sum(factor=2)] * len(leaves(values))  # eager has rounded too
        return Expected(values, self.dtype, self._names, precision=self.precision, oracle=self, sums=sums)


@contextmanager
def in_any_form(target: Subject) -> Iterator[None]:
    """A quantized RNN has no operator that a graph could hold whole, so any form shows that it was captured."""
    with expecting_rnn(False):
        yield
        target.demand_evidence()


def float_weights(model: nn.Module) -> list[str]:
    """The matrices that it still uses in floating point. A graph module may hold some that it no longer reads."""
    used: dict[str, Any] = {} if isinstance(model, GraphModule) else dict(model.named_parameters())
    for module in model.modules():
        for node in module.graph.find_nodes(op="get_attr") if isinstance(module, GraphModule) else ():
            used[str(node.target)] = operator.attrgetter(str(node.target))(module)
    return [
        name for name, each in used.items() if isinstance(each, Tensor) and each.is_floating_point() and each.ndim > 1
    ]


def _api(case: Case, module: str, *names: str) -> Any:
    if case.device != "cpu":
        raise skip("these quantizers are for a CPU")
    try:
        found = import_module(module)
        operator.attrgetter(*names)(found)
    except (ImportError, AttributeError) as error:
        raise skip(f"it needs {module}.{names[0]}: {describe(error)}") from error
    return found


def _eager_mode(case: Case, *names: str) -> Any:
    if torch.backends.quantized.engine == "none":
        raise skip("this torch has no quantized engine")
    return _api(case, "torch.ao.quantization", *names)


def dynamic(case: Case, model: nn.Module, weights: str = "tensor") -> nn.Module:
    """PyTorch's `quantize_dynamic`: with a scale for each `tensor` or each `channel`, or in `float16`."""
    api = _eager_mode(case, "quantize_dynamic", name := f"{_QCONFIGS[weights]}_dynamic_qconfig")
    with attempt(Stage.EXPORT):
        return api.quantize_dynamic(model, {type(model.rnn): getattr(api, name)})


class _Stubbed(nn.Module):
    """Static quantization wants to be told where the integers begin and end."""

    def __init__(self, rnn: nn.Module, quantize: nn.Module, dequantize: nn.Module) -> None:
        super().__init__()
        self.rnn, self.quantize, self.dequantize = rnn, quantize, dequantize

    def forward(self, x: Tensor) -> Tensor:
        return self.dequantize(self.rnn(self.quantize(x))[0])


def static(case: Case, rnn: nn.Module, calibration: Sequence[Inputs]) -> nn.Module:
    """PyTorch's `prepare` and `convert`. The model gives the RNN's output alone."""
    api = _eager_mode(case, "prepare", "convert", "default_qconfig", "QuantStub", "DeQuantStub")
    model: Any = _Stubbed(rnn, api.QuantStub(), api.DeQuantStub()).eval()
    model.qconfig = api.default_qconfig
    with attempt(Stage.EXPORT):
        return api.convert(_calibrated(api.prepare(model), calibration))


def _calibrated(observed: nn.Module, calibration: Sequence[Inputs]) -> nn.Module:
    for inputs in calibration:
        observed(*inputs)
    return observed


def _torchao(case: Case, module: str, *names: str) -> Any:
    if reason := missing_packages("torchao", "torchao"):
        raise skip(reason)
    logging.getLogger("torchao").setLevel(logging.ERROR)  # it tells of each GPU kernel that does not load
    return _api(case, f"torchao.quantization.pt2e.{module}", *names)


def x86_quantizer(case: Case) -> Any:
    """torchao's own, with its default settings."""
    api = _torchao(case, "quantizer.x86_inductor_quantizer", "X86InductorQuantizer")
    return api.X86InductorQuantizer().set_global(api.get_default_x86_inductor_quantization_config())


def linear_quantizer(case: Case) -> Any:
    """One as vendors write them: for every `aten.linear`, a uint8 input and int8 weights with a scale a channel."""
    api = _torchao(case, "quantizer", "Quantizer", "QuantizationSpec", "QuantizationAnnotation")
    observers = _torchao(case, "observer", "MinMaxObserver", "PerChannelMinMaxObserver")
    # Weights of 7 bits, whose products no CPU's 16-bit sums overflow on.
    specs = (
        api.QuantizationSpec(torch.uint8, observers.MinMaxObserver, 0, 255, torch.per_tensor_affine),
        api.QuantizationSpec(torch.int8, observers.PerChannelMinMaxObserver, -64, 63, torch.per_channel_symmetric, 0),
    )

    def annotate(quantizer: Any, model: GraphModule) -> GraphModule:
        for node in model.graph.find_nodes(op="call_function", target=torch.ops.aten.linear.default):
            inputs = dict(zip(node.args, specs, strict=False))
            node.meta["quantization_annotation"] = api.QuantizationAnnotation(inputs, _annotated=True)
        return model

    return type("LinearQuantizer", (api.Quantizer,), {"annotate": annotate, "validate": lambda *_: None})()


def pt2e(
    case: Case, model: nn.Module, quantizer: Any, calibration: Sequence[Inputs], decomposed: bool, dims: Dims = ()
) -> nn.Module:
    """torchao's `prepare_pt2e` and `convert_pt2e`, as a plain module that gives a flat tuple."""
    api = _torchao(case, "quantize_pt2e", "prepare_pt2e", "convert_pt2e")
    with attempt(Stage.EXPORT):
        program = torch.export.export(model, calibration[0], dynamic_shapes=dynamic_shapes(dims))
        if decomposed:
            table, rnns = torch.export.default_decompositions(), [getattr(torch.ops.aten, n) for n in _RNN_OPERATORS]
            with torch.backends.mkldnn.flags(enabled=False):  # or an LSTM would become one operator of oneDNN's
                program = program.run_decompositions({rnn.input: table[rnn.input] for rnn in rnns})
        converted = api.convert_pt2e(_calibrated(api.prepare_pt2e(program.module(), quantizer), calibration))
    # What torchao returns refuses `eval()`, which exporters call.
    graph = copy.deepcopy(converted.graph)
    for guards in graph.find_nodes(op="call_module"):
        graph.erase_node(guards)
    graph.set_codegen(torch.fx.graph.CodeGen())
    converted.training = False
    return GraphModule(converted, graph)


def onnxruntime(case: Case, file: OnnxFile) -> OnnxFile:
    """ONNX Runtime's `quantize_dynamic`. Its weights get 7 bits, as its manual asks for a CPU without VNNI."""
    api = _api(case, "onnxruntime.quantization", "quantize_dynamic")
    logging.getLogger().setLevel(logging.ERROR)  # it advises on every file
    with attempt(Stage.LOWER):
        api.quantize_dynamic(file.path, path := file.path.with_name("quantized.onnx"), reduce_range=True)
        return replace(file, path=path)


def float_products(file: OnnxFile) -> list[str]:
    """The operators of the file that multiply in floating point, unless their weights are dequantized as they run."""
    from onnxscript import ir

    def is_stored(value: Any) -> bool:
        node = value.producer()
        return node is not None and node.op_type == "DequantizeLinear" and node.inputs[0].is_initializer()

    def in_float(node: Any) -> bool:
        if node.op_type in ("RNN", "GRU", "LSTM"):
            return not all(map(is_stored, node.inputs[1:3]))
        return node.op_type in ("MatMul", "Gemm", "Einsum") and not any(map(is_stored, node.inputs))

    return sorted({node.op_type for node in ir.load(file.path).graph.all_nodes() if in_float(node)})
