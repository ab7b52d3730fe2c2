"""`repro` confirms the same failure, and its folder holds all that the script needs."""

import subprocess
import sys
from contextlib import nullcontext
from textwrap import dedent

import numpy as np
import pytest

from conformance.harness.core.saved_trace import saved_steps
from conformance.harness.core.trace import Check
from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.execution.jobs import Record
from conformance.harness.runner.planning import plan, survey
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.files import PACKAGE
from conformance.harness.workflows import repro, shrinking
from tests.conftest import ROOT
from tests.support import reports
from tests.support.here import jobs

GRU = "rnn/values/gru-uni-l1-f32"
HEAD = "import os\nfrom conformance import Target, onnx_target\nfrom conformance.evidence import load_in_onnx_runtime\n"
TAIL = "\ntarget = onnx_target('acme', load, 'legacy', evidence=globals().get('evidence'))\n"


@pytest.fixture
def write(isolator, monkeypatch, tmp_path):
    """`repro` on an adapter with this source. It plans here and uses the warm workers, so only the script is slow."""
    monkeypatch.setattr(repro, "Isolator", lambda forks: nullcontext(isolator))
    monkeypatch.setattr(plan, "survey", survey.survey_here)

    monkeypatch.setattr(shrinking, "scope_for", shrinking._what_it_takes)

    def run(source, case=GRU, seconds=0, tell=print, **siblings):
        tail = "" if "target =" in source else TAIL
        for name, text in {"acme": HEAD + dedent(source) + tail, **siblings}.items():
            file = tmp_path / "project" / f"{name.replace('__', '/', 1)}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        settings = Settings.parse(target=[f"{tmp_path}/project/acme.py:target"], case=[case], out=tmp_path / "bug")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            result, same, last = repro.write_repro(settings, seconds, tell)
        return result.verdict, same, last

    return run


def test_a_crash_in_siblings_that_are_imported_late(write, tmp_path):
    source = """
        import acme_settings

        class Unused(Target):
            def __init__(self):
                super().__init__("unused", dtypes="f32")

        unused = Unused()

        def load(path):
            import adapter
    """
    siblings = {"adapter": "import acme, board.driver", "board____init__": "", "board__driver": "import os; os.abort()"}
    assert write(source, acme_settings="", unrelated="", **siblings)[:2] == ("crash", True)
    assert not (tmp_path / "bug" / "unrelated.py").exists()


def test_an_error(write):
    assert write("def load(path): raise OSError(f'cannot map {path} at {id(path):#x}')")[:2] == ("error", True)


def test_a_bad_input_that_is_accepted(write):
    source = """
        def load(path):
            run = load_in_onnx_runtime(path)
            return lambda x, *state: run(x.astype("float32"), *state)
    """
    verdict, same, last = write(source, "rnn/inputs/sequence-gru")
    assert (verdict, same) == ("wrong", True) and "was accepted" in last


def test_a_fallback_by_evidence(write):
    source = "load, evidence = load_in_onnx_runtime, lambda: 'the host ran it'"
    assert write(source) == ("fallback", True, "FAILED: the host ran it")


def test_a_script_that_dies_of_something_else_is_not_confirmed(write):
    source = """
        def load(path):
            open(os.path.join(os.path.dirname(__file__), "acme_settings.py")).close()
            raise RuntimeError("no board")
    """
    verdict, same, last = write(source, acme_settings="")
    assert (verdict, same) == ("error", False) and "FileNotFoundError" in last


def test_a_script_that_cannot_import_the_adapter_does_not_show_its_crash(write):
    source = "assert not os.path.exists('repro.py'), 'no data file'\ndef load(path): os._exit(1)"
    assert write(source) == ("crash", False, "FAILED: AssertionError: no data file")


def test_a_script_that_ends_well_does_not_show_an_exit_with_status_0(write):
    source = "def load(path): return load_in_onnx_runtime(path) if os.path.exists('repro.py') else os._exit(0)"
    assert write(source)[:2] == ("crash", False)


def test_a_repro_of_an_onnx_case_needs_neither_torch_nor_the_suite(write, python, tmp_path):
    source = """
        def load(path):
            run = load_in_onnx_runtime(path)
            return lambda *arrays: [2 * result for result in run(*arrays)]
    """
    assert write(source)[:2] == ("wrong", True)
    absent = ["torch", "onnx", "pydantic", "pytest", "psutil"]
    script = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); runpy.run_path('bug/repro.py')"
    done = python("-c", script)
    assert done.status == 1 and "FAILED: output is off by" in done.output, done.output
    assert not list((tmp_path / "bug").rglob("*.pt*")) and (tmp_path / "bug" / "model.onnx").exists()
    for file in (PACKAGE / "harness" / "core").glob("*.py"):
        assert (tmp_path / "bug/suite/conformance/harness/core" / file.name).read_bytes() == file.read_bytes()


KERNEL = """
    from conformance import kernel_target
    from examples.numpy_kernel import layer

    def faulty(kind, x, state, weights, lengths, reverse):
        output, state = layer(kind, x, state, weights, lengths, reverse)
        output[2:] += reverse and kind == "lstm"
        return output, state

    target = kernel_target("acme", faulty)
"""
IN_C = """
#include <stdio.h>
#include "bug/steps/steps.h"
int main(void) {
    const struct rnn_call *call = &rnn_calls[RNN_CALLS - 1];
    printf("%s %d %d %d %a %a", call->kind, call->reverse, call->length, !call->lengths, call->x[1], call->gates[3]);
}
"""


def test_it_shrinks_and_gives_every_step_to_a_team_with_no_python(write, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    told = []
    assert write(KERNEL, "rnn/packed/stacked-lstm", 300, told.append)[:2] == ("wrong", True)
    assert "to rnn/programs/lstm-bi-l1-f32-b1-i1-h1 in" in told[0] and "stopped" not in told[0]
    step = {file.stem: np.load(file) for file in (tmp_path / "bug/steps/call1").iterdir()}
    i, f, g, o = np.split(step["gates"], 4, -1)
    assert np.allclose(step["c"], f * np.concatenate([step["c"][1:], step["c_0"][None]]) + i * g)
    assert np.allclose(step["h"], o * np.tanh(step["c"])) and (step["h_n"] == step["h"][0]).all()
    (tmp_path / "main.c").write_text(IN_C)
    subprocess.run(["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "main.c"], cwd=tmp_path, check=True)
    *facts, x, gate = subprocess.check_output([tmp_path / "a.out"], text=True).split()
    assert facts == ["lstm", "1", "3", "1"]
    assert (float.fromhex(x), float.fromhex(gate)) == (step["x"].flat[1], step["gates"].flat[3])


def test_it_says_that_it_stopped_early(write):
    told = []
    write("def load(path): raise OSError('no board')", seconds=1e-9, tell=told.append)
    assert told[0].startswith("Shrinking stopped early")


def test_a_subclass_of_target_whose_results_share_memory(write):
    source = """
        class Aliasing(Target):
            name, runs_on_torch = "aliasing", True

            def build(self, model, inputs):
                return lambda *tensors: ((output := model(*tensors)[0]), output[-1:])

        target = Aliasing()
    """
    verdict, same, last = write(source, "rnn/state/unaliased-gru")
    assert (verdict, same) == ("wrong", True) and "they share memory" in last


def test_a_fallback_that_the_profiler_sees_in_a_compiled_model(write):
    source = "from conformance import compile_target; target = compile_target('forwards', 'eager')"
    assert write(source) == ("fallback", True, "FAILED: PyTorch still ran aten::gru")


@pytest.mark.parametrize(
    ("case", "target"),
    [
        ("rnn/precision/autocast-gru", "eager"),  # which has a tolerance of its own
        ("rnn/gradients/scaled-gru", "eager"),  # whose gradients are not the expected values
        ("rnn/inputs/sequence-gru", "eager"),
        ("rnn/programs/gru-uni-l1-f32-tied-stream-backward", "export"),
    ],
)
def test_the_script_of_a_mended_failure_passes(case, target, tmp_path):
    job = jobs(case, target)[0].but(task=Record(folder=str(tmp_path)))
    result = execute(job)[0].result
    assert result.verdict == "pass" and any(isinstance(step, Check) for step, _ in saved_steps(tmp_path))
    repro.write_script(job, result, reports.report(), tmp_path)
    assert repro.try_script(tmp_path, 300) == (None, "No failure was seen.")
