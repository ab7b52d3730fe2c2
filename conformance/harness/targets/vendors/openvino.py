"""OpenVINO: as a `torch.compile` back end, from an exported program, and from ONNX."""

import sys
from typing import Any

from conformance import compile_target, export_target, onnx_target

# Without this, a CPU that has bfloat16 computes in it.
_EXACT = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": "1"}


def _openvino() -> Any:
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # it then uses a stub
    import openvino

    return openvino


def _backend(graph: Any, example_inputs: list[Any], options: dict[str, Any] | None = None) -> Any:
    _openvino()
    from openvino.frontend.pytorch.torchdynamo.backend import openvino

    return openvino(graph, example_inputs, options={"config": dict(_EXACT), **(options or {})})


def _compiled(model: Any, device: str = "CPU", **config: Any) -> Any:
    """OpenVINO takes and gives bfloat16 as raw bits in a float16 array."""
    import ml_dtypes

    openvino = _openvino()
    compiled = openvino.Core().compile_model(model, device, {**_EXACT, **config})
    raw = [output.get_element_type() == openvino.Type.bf16 for output in compiled.outputs]

    def run(*arrays: Any) -> list[Any]:
        results = compiled([array.view("float16") if array.dtype == ml_dtypes.bfloat16 else array for array in arrays])
        return [results[index].view(ml_dtypes.bfloat16) if bits else results[index] for index, bits in enumerate(raw)]

    return run


def _array(tensor: Any) -> Any:
    """`tensor.numpy()` raises on bfloat16."""
    import ml_dtypes
    import torch

    tensor = tensor.contiguous()
    return (
        tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
    )


def _lower(program: Any, example_inputs: Any, **options: Any) -> Any:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    shapes = [
        [size if isinstance(size, int) else -1 for size in values[name].shape]
        for name in program.graph_signature.user_inputs
    ]
    run = _compiled(_openvino().convert_model(program, input=shapes), **options)
    return lambda *tensors: run(*map(_array, tensors))


_NEEDS: dict[str, Any] = {"requires": ["openvino"], "extra": "openvino"}
compile = compile_target("openvino-compile", _backend, **_NEEDS)
export = export_target("openvino-export", _lower, **_NEEDS)
onnx = onnx_target("openvino-onnx", _compiled, **_NEEDS)
