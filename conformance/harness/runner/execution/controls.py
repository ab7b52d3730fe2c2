"""Control runs: a vendor's route without the vendor, to tell whether PyTorch's half of it was at fault.

An ONNX file has two, ONNX Runtime and an evaluator of the specification, so that a gap in one blocks nothing.
"""

from typing import Any

from conformance.evidence import load_in_onnx_runtime
from conformance.harness.core.adapter import Run, Target
from conformance.harness.runner.execution.evaluator import load_in_evaluator
from conformance.harness.targets.routes.compile import CompileTarget
from conformance.harness.targets.routes.export import VendorExport
from conformance.harness.targets.routes.onnx import OnnxTarget


def _control(target: Target) -> Target:
    target.runs_on_torch = True
    return target


def _as_exported(program: Any, example_inputs: Any) -> Run:
    return program.module()


compile = _control(CompileTarget("control", "eager"))
export = _control(VendorExport("control", _as_exported))
dynamo_in_runtime = _control(OnnxTarget("control", load_in_onnx_runtime))
legacy_in_runtime = _control(OnnxTarget("control", load_in_onnx_runtime, "legacy"))
dynamo_in_reference = _control(OnnxTarget("control", load_in_evaluator))
legacy_in_reference = _control(OnnxTarget("control", load_in_evaluator, "legacy"))
