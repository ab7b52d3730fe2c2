"""Adapters that once got an untrue verdict, or would if a rule were lost."""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from conformance import Target, compile_target, onnx_target
from conformance.evidence import load_in_onnx_runtime
from conformance.harness.core.failure import skip
from conformance.harness.core.needs import Need, Tier
from conformance.shims import Shim
from tests.support.honest import Runtime


def legacy(name, load, **declarations):
    return onnx_target(name, load, exporter="legacy", **declarations)


def raising(error):
    def load(*arguments):
        print("opening the board")
        raise error

    return load


def ask_for_an_absent_provider(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["QNNExecutionProvider", "CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def shift_results(path):
    run = load_in_onnx_runtime(path)
    return lambda *arrays: [result + 1 for result in run(*arrays)]


aborts = legacy("aborts", lambda path: os.abort())
sleeps = legacy("sleeps", lambda path: time.sleep(600))
absent_provider = legacy("absent-provider", ask_for_an_absent_provider)
shifts = legacy("shifts", shift_results)
too_large = legacy("too-large", raising(OSError(28, "No space left on device")))
cannot_load = legacy("cannot-load", raising(RuntimeError("no board")))
skips = legacy("skips", raising(skip("not today")))
skips_as_pytest = legacy("skips-as-pytest", raising(pytest.skip.Exception("not today")))
interrupts = legacy("interrupts", raising(KeyboardInterrupt()))
cannot_load_dynamo = onnx_target("cannot-load-dynamo", raising(RuntimeError("no board")))
breaks_export = Shim("breaks-export", "", lambda: mock.patch.object(torch.onnx, "export", None), [])


class Plain(Target):
    """Eager PyTorch, but for what `call` does. `calls` counts those of one build, from 1."""

    runs_on_torch = True
    expresses = Runtime.expresses

    def __init__(self, name, call=lambda model, inputs, calls: model(*inputs), **declarations):
        super().__init__(name, **declarations)
        self.call = call

    def build(self, model, inputs):
        made = []

        def run(*tensors):
            made.append(None)
            return self.call(model, tensors, len(made))

        return run


def zeros(results):
    return tree_map(torch.zeros_like, results)


def fill_temp(model, inputs, calls):
    assert not os.listdir(tempfile.gettempdir())
    for name in ("output", "stages", "reply.json", "job.json"):
        Path(tempfile.gettempdir(), name).mkdir()
    return model(*inputs)


def wreck_when_warm(model, inputs, calls):
    for weight in model.parameters() if calls > 1 else ():
        weight.data.zero_()
    return model(*inputs)


def double_later_gradients(model, inputs, calls):
    return tree_map(lambda result: result if calls == 1 else 2 * result - result.detach(), model(*inputs))


def name_the_modules(model, inputs, calls):
    raise RuntimeError(f"{'onnxscript' in sys.modules} {hash(tuple(sorted(sys.modules)))}")


class LostResult(torch.Tensor):
    def cpu(self):
        raise RuntimeError("an illegal memory access was encountered")


class Memoising(Target):
    """PyTorch computes each new input, and nothing computes an old one."""

    name, expresses = "memoises", Runtime.expresses

    def build(self, model, inputs):
        seen = {}

        def run(*tensors):
            key = b"".join(tensor.numpy().tobytes() for tensor in tensors)
            if key not in seen:
                seen[key] = model(*tensors)
            return seen[key]

        return run


class RefusesForGood(Runtime):
    """One bad input leaves the build unusable."""

    def call(self, model, inputs):
        if self.memory:
            raise RuntimeError("the context is lost")
        self.memory["busy"] = True
        results = model(*inputs)
        self.memory.clear()
        return results


class Declared(Plain):
    dtypes = ("f32",)


class Narrowed(Plain):
    tier, expresses = Tier.VARIANT, Target.expresses


uses_temp = Plain("uses-temp", fill_temp)
arrays = Plain("arrays", lambda model, inputs, calls: [leaf.numpy() for leaf in tree_leaves(model(*inputs))])
nested_arrays = Plain("nested-arrays", lambda model, inputs, calls: tree_map(torch.Tensor.numpy, model(*inputs)))
nothing = Plain("nothing", lambda model, inputs, calls: None)
loses = Plain("loses", lambda model, inputs, calls: tree_map(lambda t: t.as_subclass(LostResult), model(*inputs)))
names_modules = Plain("names-modules", name_the_modules)
zeros_when_warm = Plain(
    "zeros-when-warm", lambda model, inputs, calls: (zeros if calls > 1 else tuple)(model(*inputs)), runs_on_torch=False
)
wrecks_when_warm = Plain("wrecks-when-warm", wreck_when_warm, runs_on_torch=False)
later_gradients = Plain("later-gradients", double_later_gradients, runs_on_torch=False)
refuses_when_warm = Plain(
    "refuses-when-warm", lambda model, inputs, calls: model(*inputs[: 2 * (calls == 1)]), runs_on_torch=False
)
memoises, refuses_for_good = Memoising(), RefusesForGood("refuses-for-good")
declared, by_tier = Declared("declared"), Narrowed("by-tier")
by_needs = legacy("by-needs", load_in_onnx_runtime)
by_needs.expresses = Need.PYTHON


def compute_in_numpy(graph, example_inputs):
    """A back end for linear layers, sines and cosines, which leaves the rest to PyTorch."""
    import numpy as np

    kernels = {"linear": lambda x, weight, bias: x @ weight.T + bias, "sin": np.sin, "cos": np.cos}

    class Interpreter(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if kernel := kernels.get(getattr(target, "__name__", target)):
                return torch.from_numpy(kernel(*(tensor.detach().numpy() for tensor in args)))
            return target(*args, **kwargs)

        call_method = call_function

    return Interpreter(graph).run


around = compile_target("around", compute_in_numpy)
