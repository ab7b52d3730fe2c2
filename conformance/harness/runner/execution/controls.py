"""Control runs: a vendor's route without the vendor, to tell whether PyTorch's half of it was at fault.

An ONNX file has two, ONNX Runtime and an evaluator of the specification, so that a gap in one blocks nothing.
"""

from typing import Any

import torch

from conformance.evidence import load_in_onnx_runtime
from conformance.harness.cases.equations import Recurrence, Weights
from conformance.harness.core.adapter import Run, Target
from conformance.harness.runner.execution.evaluator import load_in_evaluator
from conformance.harness.targets.routes.arrays import to_tensor
from conformance.harness.targets.routes.compile import CompileTarget
from conformance.harness.targets.routes.export import VendorExport
from conformance.harness.targets.routes.jit import VendorScript
from conformance.harness.targets.routes.kernel import KernelTarget
from conformance.harness.targets.routes.onnx import OnnxTarget


def _control(target: Target) -> Target:
    target.runs_on_torch = True
    return target


def _as_exported(program: Any, example_inputs: Any) -> Run:
    return program.module()


def _decomposed(program: Any, example_inputs: Any) -> Run:
    return program.run_decompositions().module()


def _through_autograd(graph: Any, example_inputs: Any) -> Run:
    """As `aot_eager`, which the shims would know for one of PyTorch's own back ends."""
    from functorch.compile import aot_module_simplified, nop

    return aot_module_simplified(graph, example_inputs, fw_compiler=nop)


def _in_pytorch(path: str) -> Run:
    module = torch.jit.load(path)
    return lambda *arrays: module(*map(to_tensor, arrays))


def _by_the_equations(kind: str, x: Any, state: Any, weights: Any, lengths: Any, reverse: bool) -> Any:
    """What is left of a kernel's case is PyTorch's work around the RNN."""

    def wide(array: Any) -> Any:
        return None if array is None else to_tensor(array).double()

    given = Weights(*map(wide, weights.values()))
    output, final = Recurrence(kind).direction(wide(x), tuple(map(wide, state)), given, reverse, to_tensor(lengths))
    return output.numpy().astype(x.dtype), [part.numpy().astype(x.dtype) for part in final]


kernel = _control(KernelTarget("control", _by_the_equations))
trace = _control(VendorScript("control", "trace", _in_pytorch))
script = _control(VendorScript("control", "script", _in_pytorch))
compile = _control(CompileTarget("control", "eager"))
export = _control(VendorExport("control", _as_exported))
compile_decomposed = _control(CompileTarget("control", _through_autograd))
export_decomposed = _control(VendorExport("control", _decomposed))
dynamo_in_runtime = _control(OnnxTarget("control", load_in_onnx_runtime))
legacy_in_runtime = _control(OnnxTarget("control", load_in_onnx_runtime, "legacy"))
dynamo_in_reference = _control(OnnxTarget("control", load_in_evaluator))
legacy_in_reference = _control(OnnxTarget("control", load_in_evaluator, "legacy"))
