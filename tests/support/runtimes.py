"""Adapters of ONNX runtimes that import no torch."""

import os
import sys

import onnx
import onnx.backend.base

from conformance import onnx_target
from conformance.evidence import load_in_onnx_runtime


class Backend(onnx.backend.base.Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **options):
        prepared, run = onnx.backend.base.BackendRep(), load_in_onnx_runtime(model.SerializeToString())
        prepared.run = lambda inputs: run(*inputs)
        return prepared

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"


def _reusing(path):
    run, buffers = load_in_onnx_runtime(path), {}

    def reuse(*arrays):
        found = run(*arrays)
        results = [buffers.setdefault((place, new.shape), new) for place, new in enumerate(found)]
        for buffer, new in zip(results, found, strict=True):
            buffer[...] = new
        return results

    return reuse


def _with_torch(path):
    import torch

    run = load_in_onnx_runtime(path)
    return lambda *arrays: [torch.from_numpy(result).tanh().atanh() for result in run(*arrays)]


def _telling(path, example_inputs):
    """Says what it was given, and which process imported the module that it asked for."""
    early = os.getpid() != sys.modules["tests.support.imported"].PID
    shapes = [array.shape for array in example_inputs]
    raise RuntimeError(f"opset {onnx.load(path).opset_import[0].version}, examples {shapes}, preloaded {early}")


def _quantized(path):
    """Weights and activations in 8 bits, for the operators that ONNX Runtime can quantize: MatMul and LSTM."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    model = onnx.load(path)
    del model.graph.value_info[:]
    # Signed weights overflow on a CPU without VNNI. An LSTM's are always signed, so those get a range of 7 bits.
    signed = any(node.op_type == "LSTM" for node in model.graph.node)
    quantize_dynamic(model, f"{path}.int8", weight_type=QuantType.QUInt8, reduce_range=signed)
    return load_in_onnx_runtime(f"{path}.int8")


def _coarse(path):
    """Off by 8 eps of float16, as a float16 total of a thousand terms can be."""
    run = load_in_onnx_runtime(path)
    return lambda *arrays: [result * (1 + 2**-7) for result in run(*arrays)]


adds_in_float16 = onnx_target("adds-in-float16", _coarse, "legacy", accumulator="f16")
undeclared = onnx_target("undeclared", _coarse, "legacy")
narrow = onnx_target("narrow", load_in_onnx_runtime, "legacy", dtypes="f32", dynamic_shapes=False)
reuses = onnx_target("reuses", _reusing, "legacy")
with_torch = onnx_target("with-torch", _with_torch, "legacy")
telling = onnx_target("telling", _telling, "legacy", opset=12, preload="tests.support.imported")
quantized = onnx_target("quantized", _quantized, precision="int8", dtypes="f32")
