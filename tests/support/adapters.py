"""Targets as a vendor would write them, sound and unsound."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch

from conformance import Target, compile_target, export_target, onnx_target
from conformance.evidence import load_in_onnx_runtime
from conformance.harness.core.needs import Need


class OnGru(Target):
    """Eager PyTorch, except that `act` happens to a GRU's results."""

    runs_on_torch = True

    def __init__(self, name, act):
        super().__init__(name)
        self.act = act

    def build(self, model, inputs):
        gru = any(isinstance(module, torch.nn.GRU) for module in model.modules())
        return (lambda *tensors: self.act(model(*tensors))) if gru else model


def hang_with_the_gil(results):
    """Also starts a daemon, and leaves both process ids where a test can find them."""
    daemon = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    Path(os.environ.get("PID_FILE", os.devnull)).write_text(f"{os.getpid()} {daemon.pid}")
    ctypes.PyDLL(None).sleep(600)


def flood(results):
    for _ in range(200):
        os.write(1, b"x" * 2**20)
    return results


def refuse(results):
    raise NotImplementedError("<b>no</b> GRU [/bold] \x1b]0;title\x07 here")


def exhaust_memory(results):
    """Under a limit of its own, to spare the machine. Without one, the kernel would pick this process to end."""
    import resource

    assert Path("/proc/self/oom_score_adj").read_text() == "1000\n"
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**26,) * 2)
    return [bytes(2**25) for _ in range(100)]


def name_the_cache(results):
    raise RuntimeError(os.environ["TORCHINDUCTOR_CACHE_DIR"])


class Forgetful(Target):
    """Right only in a process where it has never been used before."""

    name, runs_on_torch, used = "forgetful", True, False

    def build(self, model, inputs):
        assert not Forgetful.used
        Forgetful.used = True
        return model


class Sleepy(Target):
    name, runs_on_torch = "sleepy", True

    def build(self, model, inputs):
        time.sleep(0.2)
        return model


segfaults = OnGru("segfaults", lambda results: ctypes.string_at(0))
aborts = OnGru("aborts", lambda results: os.abort())
exits = OnGru("exits", lambda results: os._exit(0))
quits = OnGru("quits", lambda results: sys.exit(0))
hangs = OnGru("hangs", hang_with_the_gil)
floods = OnGru("floods", flood)
exhausts = OnGru("exhausts", exhaust_memory)
names_the_cache = OnGru("names-the-cache", name_the_cache)
refuses = OnGru("refuses", refuse)
miscounts = OnGru("miscounts", lambda results: (results[0] * 1.001, results[1]))
returns_nothing = OnGru("returns-nothing", lambda results: None)
forgetful, sleepy = Forgetful(), Sleepy()


def memorise(program, example_inputs):
    results = program.module()(*example_inputs)
    return lambda *inputs: results


def zero_the_weights(program, example_inputs):
    for weight in program.state_dict.values():
        weight.data.zero_()
    return program.module()


def through_onnx(program, example_inputs):
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(program, f=f"{folder}/model.onnx", dynamo=True, external_data=False)
        run = load_in_onnx_runtime(f"{folder}/model.onnx")
    return lambda *inputs: run(*(tensor.numpy() for tensor in inputs))


def needs_option(graph, example_inputs, options):
    raise RuntimeError(f"got {options}")


runtime = onnx_target("runtime", load_in_onnx_runtime)
runtime_legacy = onnx_target("runtime-legacy", load_in_onnx_runtime, exporter="legacy")
lowers = export_target("lowers", through_onnx)
memorises = export_target("memorises", memorise)
vandal = export_target("vandal", zero_the_weights)
forwards = compile_target("forwards", lambda graph, example_inputs: graph.forward)
decomposes = export_target("decomposes", lambda program, inputs: program.run_decompositions().module())
with_options = compile_target("with-options", needs_option, options={"level": 3})
not_callable = export_target("not-callable", lambda program, inputs: 3)
impostor = OnGru("eager", lambda results: results)


def load_with_rounding(path):
    run = load_in_onnx_runtime(path)
    return lambda *arrays: [result.astype("float16").astype("float32") for result in run(*arrays)]


narrow = onnx_target(
    "narrow", load_in_onnx_runtime, dtypes=["f32"], dynamic_shapes=False, evidence=lambda: "our own log"
)
plug_in = compile_target("plug-in", "eager", runs_on_torch=True)
reduced = onnx_target("reduced", load_with_rounding, precision="float16")
claims_everything = OnGru("claims-everything", lambda results: results)
claims_everything.expresses = ~Need.NOTHING
