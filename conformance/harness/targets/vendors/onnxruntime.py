"""One execution provider of ONNX Runtime: the CPU's, or that of `--option provider=NAME`."""

from conformance import onnx_target
from conformance.evidence import ExecutionProvider

_provider = ExecutionProvider("CPUExecutionProvider")
target = onnx_target("onnxruntime", _provider.load, evidence=_provider.evidence, requires=["onnxruntime"], extra="onnx")
