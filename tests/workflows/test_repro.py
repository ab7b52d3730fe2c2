"""`repro` confirms the same failure, and its folder holds all that the script needs."""

import sys
from contextlib import nullcontext
from textwrap import dedent

import pytest
import torch

from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.planning import plan, survey
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.workflows import repro
from tests.support import reports
from tests.support.here import jobs

GRU = "rnn/values/gru-uni-l1-f32"
HEAD = "import os\nfrom conformance import Target, onnx_target\nfrom conformance.evidence import load_in_onnx_runtime\n"
TAIL = "\ntarget = onnx_target('acme', load, 'legacy', evidence=globals().get('evidence'))\n"


@pytest.fixture
def write(isolator, monkeypatch, tmp_path):
    """`repro` on an adapter with this source. It plans here and uses the warm workers, so only the script is slow."""
    monkeypatch.setattr(repro, "call_in_child", lambda function, *arguments, seconds: function(*arguments))
    monkeypatch.setattr(repro, "Isolator", lambda forks: nullcontext(isolator))
    monkeypatch.setattr(plan, "survey", survey.survey_here)

    def run(source, case=GRU, **siblings):
        for name, text in {"acme": HEAD + dedent(source) + TAIL, **siblings}.items():
            file = tmp_path / "project" / f"{name.replace('__', '/', 1)}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        settings = Settings.parse(target=[f"{tmp_path}/project/acme.py:target"], case=[case], out=tmp_path / "bug")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            result, same, last = repro.write_repro(settings)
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


def test_a_script_that_ends_well_does_not_show_an_exit_with_status_0(write):
    source = "def load(path): return load_in_onnx_runtime(path) if os.path.exists('repro.py') else os._exit(0)"
    assert write(source)[:2] == ("crash", False)


OFF = "is off by 3e+06 eps, limit 32; worst at [0, 1]: got 1.5, expected -0.25"


@pytest.mark.parametrize(
    ("verdict", "message", "last", "same"),
    [
        ("wrong", f"call 2: output {OFF}", f"FAILED: result 0 {OFF}", True),
        ("wrong", f"the gradient of input 0 {OFF}", f"FAILED: gradient 0 {OFF}", True),
        ("wrong", f"the gradient of input 0 {OFF}", f"FAILED: result 0 {OFF}", False),
        ("wrong", f"output {OFF}", "FAILED: result 0 has shape (1, 2), expected (2, 1)", False),
        ("wrong", f"output {OFF}", "FAILED: RuntimeError: no board", False),
        ("error", "KeyError: board", "FAILED: Error: board", False),
        ("error", "KeyError: board", "the process exited with status 1", False),
        ("crash", "the process died of SIGSEGV", "the process died of SIGABRT", False),
        ("timeout", "no result within the limit of 5 s", "it did not end", True),
    ],
)
def test_what_counts_as_the_same_failure(verdict, message, last, same):
    assert repro._is_same_failure(reports.result("a", verdict, message=message), last) == same


@pytest.mark.parametrize("case", ["rnn/precision/autocast-gru", "rnn/gradients/scaled-gru"])
def test_the_script_of_a_mended_failure_passes(case, tmp_path):
    """It must hold autocast to its own tolerance, and must not take a scaled loss for a wrong gradient."""
    job = jobs(case, "eager")[0].but(record=str(tmp_path))
    result = execute(job)[0].result
    assert result.verdict == "pass" and any("expected" in step for step in torch.load(tmp_path / "data.pt")["steps"])
    repro._write_script(job, result, reports.report(), repro._describe_route("eager"), tmp_path)
    assert repro._try_script(tmp_path, 300) == "No failure was seen."
