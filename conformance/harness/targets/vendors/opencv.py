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
        return list(net.forward([value.name for value in graph.output]))

    return run


target = onnx_target("opencv", _load, requires=["opencv-python-headless"], extra="opencv", preload=["cv2"])
