"""Adapters as the docs of commit 42ccc39 describe them."""

import os

import onnxruntime
import torch

from conformance import Need, Target, Tier, compile_target, export_target, onnx_target


def load(path):
    session = onnxruntime.InferenceSession(path)
    names = [value.name for value in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def lower(program, example_inputs):
    return program.module()


def backend(graph, example_inputs, options):
    assert options == {"level": 3}
    return graph.forward


class Subclass(Target):
    name = "subclass"
    expresses = Need.DYNAMIC | Need.GRADIENTS | Need.PYTHON
    tier = Tier.MAIN
    runs_on_torch = True

    def build(self, model, inputs):
        return model


class Flawed(Target):
    """Wrong on a GRU, dead on a relu RNN, and without float16."""

    name = "flawed"
    runs_on_torch = True
    dtypes = (torch.float32,)

    def build(self, model, inputs):
        modes = [module.mode for module in model.modules() if isinstance(module, torch.nn.RNNBase)]
        if "RNN_RELU" in modes:
            os.abort()
        return (lambda x, *state: model(-x, *state)) if "GRU" in modes else model


runtime = onnx_target("runtime", load, dtypes=["f32", "f16"], requires=["onnxruntime"])
legacy = onnx_target("legacy", load, exporter="legacy", precision="f16", training=False, dynamic_shapes=False)
lowered = export_target("lowered", lower, runs_on_torch=True)
witnessed = export_target("witnessed", lower, runs_on_torch=True, evidence=lambda: "our own log says so")
compiled = compile_target("compiled", backend, options={"level": 3}, runs_on_torch=True)
forwarding = compile_target("forwarding", "eager")
subclass, flawed = Subclass(), Flawed()
