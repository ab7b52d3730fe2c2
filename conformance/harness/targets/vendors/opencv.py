"""OpenCV's dnn module, from ONNX."""

from typing import Any

from conformance import onnx_target


def _load(path: str) -> Any:
    import cv2
    import onnx

    cv2.setNumThreads(0)
    graph, net = onnx.load(path).graph, cv2.dnn.readNetFromONNX(path)
    constants = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in constants]

    def run(*arrays: Any) -> list[Any]:
        for name, array in zip(names, arrays, strict=True):
            net.setInput(cv2.Mat(array, wrap_channels=False), name)  # or a third axis would be taken for channels
        results = net.forward([value.name for value in graph.output])
        return [
            _narrowed(result) if value.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 else result
            for value, result in zip(graph.output, results, strict=True)
        ]

    return run


def _narrowed(result: Any) -> Any:
    """OpenCV's Python binding widens every bfloat16 matrix to float32. A result with more digits never was one."""
    import ml_dtypes
    import numpy as np

    narrow = result.astype(ml_dtypes.bfloat16)
    return narrow if np.array_equal(narrow.astype(result.dtype), result, equal_nan=True) else result


target = onnx_target("opencv", _load, requires=["opencv-python-headless"], extra="opencv", preload=["cv2"])
