"""Other machines, by stand-ins. Nothing here has been run on a GPU."""

import shutil
import sys

import pytest
import torch
from torch.overrides import TorchFunctionMode

from conformance.harness.core.errors import DiskFull, Unavailable, UsageError
from conformance.harness.report.expectations import Expectations
from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.execution.isolation import Isolator
from tests.conftest import SUPPORT, adapter
from tests.support import misbehaving, reports
from tests.support.here import bad, jobs, result_here

GRU = "rnn/values/gru-uni-l1-f32"
ON_GPU = """
import torch
from conformance import compile_target

def backend(graph, example_inputs):
    assert torch.cuda.is_available()
    return graph.forward

target = compile_target("on-gpu", backend, runs_on_torch=True)
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux forks")
    folder = tmp_path_factory.mktemp("machine")
    shutil.copy(SUPPORT / "machine.py", folder / "sitecustomize.py")
    (folder / "on_gpu.py").write_text(ON_GPU)
    (info := folder / "npu-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: npu\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[torch.backends]\nnpu = sitecustomize:plug_in\n")
    with Isolator(forks=True) as isolator:
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(folder)
            isolator.run(jobs(GRU, bad("declared"))[0])

        def run(job):
            """Its result, and what the machine noted meanwhile."""
            (folder / "events").write_text("")
            return isolator.run(job), (folder / "events").read_text().split()

        yield folder, run


def test_compile_targets_pass_beside_a_gpu_and_are_still_forked(machine):
    folder, run = machine
    result, events = run(jobs(GRU, "compile")[0])
    assert (result.verdict, events) == ("pass", [])
    result, events = run(jobs(GRU, adapter("plug_in"))[0].but(reference=f"{folder}/on_gpu.py:target"))
    assert (result.verdict, events) == ("pass", ["plug-in"]), result.message


def test_the_vendors_case_loads_device_plug_ins_and_its_control_does_not(machine):
    result, events = machine[1](jobs("guards/capture/default-gru", adapter("forwards"))[0].but(repair=None))
    assert (result.verdict, events) == ("blocked", ["plug-in"])


def test_a_failure_on_a_full_disk_gets_no_verdict(machine):
    folder, run = machine
    job = jobs(GRU, adapter("refuses"))[0]
    (folder / "full").touch()
    with pytest.raises(DiskFull):
        run(job)
    (folder / "full").unlink()
    assert run(job)[0].verdict == "error"


class Device(TorchFunctionMode):
    """Any device but the CPU: it has no float64, keeps its tensors on the CPU, and may be lost for good."""

    lost = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.to and str(args[1:2] and args[1]) in ("mps", "xla"):
            if self.lost:
                raise RuntimeError("a device-side assert was triggered")
            if args[0].dtype == torch.float64:
                raise TypeError("this device has no float64")
            return args[0]
        return function(*args, **kwargs or {})


@pytest.fixture
def device():
    before = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    with Device() as mode:
        yield mode
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = before


@pytest.mark.parametrize(("name", "verdict"), [("mps", "skipped"), ("xla", "error")])
def test_a_dtype_that_a_device_lacks(device, name, verdict):
    chosen = jobs("rnn/{values/gru-uni-l1,gradients/all}-*{f64,f32}*", "tests.support.mutants:honest")
    found = {(job.axes["dtype"], execute(job.but(device=name))[0].result.verdict) for job in chosen}
    assert found == {("f32", "pass"), ("f64", verdict)}


def test_a_target_that_wrecks_the_device_is_not_skipped(device, monkeypatch):
    def call(model, inputs, calls):
        device.lost = calls > 1
        return model(*inputs)

    monkeypatch.setattr(misbehaving.declared, "call", call)
    result = result_here("rnn/inputs/state-gru", bad("declared"), device="mps")
    assert result.verdict == "error" and "device-side assert" in result.message


def test_tf32_is_off_on_a_device(device):
    assert result_here(GRU, "eager", device="mps").verdict == "pass"
    assert not torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32


def test_an_error_that_surfaces_when_a_result_is_read():
    result = result_here(GRU, bad("loses"))
    assert (result.verdict, result.stage) == ("error", "run") and "illegal memory access" in result.message


def test_onnx_runtime_does_not_stand_in_for_a_gpu(monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(Unavailable, match="no execution provider for cuda"):
        jobs(GRU, "onnx", device="cuda")
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert jobs(GRU, "onnx", device="cuda:1")[0].unavailable is None


def expects(tmp_path, line, device="cpu", message="RuntimeError: no kernel"):
    entry = '[[expect]]\ncase = "*"\ntarget = "*"\nverdict = "error"\nstage = "run"\nreason = "known"\n'
    (tmp_path / "known.toml").write_text(entry + line)
    environment = reports.report().environment.model_copy(update={"device": device})
    return not Expectations.load(tmp_path, environment).judge(reports.result("a", "error", message=message)).differs


@pytest.mark.parametrize(
    ("line", "holds"),
    [
        ("", [True, True, True]),
        ('device = "CUDA"', [False, True, False]),
        ('device = ["cuda", "mps"]', [False, True, True]),
        ('device = "!cuda"', [True, False, True]),
    ],
)
def test_an_expectation_by_device(tmp_path, line, holds):
    assert [expects(tmp_path, line, device) for device in ("cpu", "cuda:1", "mps")] == holds


def test_an_expectation_by_message(tmp_path):
    assert expects(tmp_path, "message = 'no (kernel|op)'")
    assert not expects(tmp_path, "message = 'no (kernel|op)'", message="KeyError: 3")
    with pytest.raises(UsageError, match="not a regular expression"):
        expects(tmp_path, "message = 'no (kernel'")
