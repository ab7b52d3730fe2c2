"""An ONNX runtime that takes no notice of `direction=reverse`."""

import onnx

from conformance import onnx_target
from conformance.evidence import load_in_onnx_runtime


def load(path):
    model = onnx.load(path)
    for attribute in (each for node in model.graph.node for each in node.attribute if each.s == b"reverse"):
        attribute.s = b"forward"
    return load_in_onnx_runtime(model.SerializeToString())


target = onnx_target("forwards-only", load, "legacy")
