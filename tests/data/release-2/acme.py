# acme.py
import onnxruntime

from conformance import onnx_target


def load(path):
    session = onnxruntime.InferenceSession(path)
    names = [value.name for value in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays)))


target = onnx_target("acme", load, dtypes=["f32", "f16"], requires=["onnxruntime"])
