"""The reference evaluator of the onnx package."""

from typing import Any

from conformance import onnx_target


def load_in_reference_evaluator(path: str) -> Any:
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(path)
    return lambda *arrays: evaluator.run(None, dict(zip(evaluator.input_names, arrays, strict=True)))


target = onnx_target("onnx-reference", load_in_reference_evaluator, preload=["onnx.reference.ops"])
