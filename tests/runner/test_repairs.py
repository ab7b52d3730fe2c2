"""A vendor is also asked about what stock PyTorch cannot hand it, and is never charged for a shim."""

import re

import pytest
import torch

from conformance.harness.runner.execution.debugging import execute_here
from conformance.harness.runner.execution.jobs import Run
from conformance.harness.runner.execution.repairs import decide, deciding_job
from conformance.harness.targets.routes.forms import Handed
from conformance.harness.targets.routes.profiling import arithmetic
from conformance.shims.kernels import packed_ops
from tests.conftest import ROOT, adapter
from tests.runner.test_blocked import JOB, attempt
from tests.support.aten_vendors import RECEIVED
from tests.support.here import jobs, result_here

RELU, PADDING = "rnn/values/relu-uni-l1-f32", "rnn/packed/padding-value-gru"
NATIVE, UNROLLED = Handed.of(["RNN"], False, ["RNN"]), Handed.of([], True, ["RNN"])
PASS, WRONG, OTHER = attempt("pass"), attempt("wrong", step=2, off=0.5), attempt("wrong", step=2, off=-0.5)
NO_EXPORT = attempt("error", "export", target_ran=False)
NO_LOAD, NO_CALL, NO_LATER_CALL = (attempt("error", *at) for at in (("lower", 1), ("run", 2), ("run", 3)))
GAP = attempt("error", "lower", message="NotImplemented: no kernel")
BLOCKED = [NO_EXPORT, NO_EXPORT]


def decided(stock, repaired, **changes):
    """Each list holds the vendor's attempt and then its controls', all of which must be asked for."""
    waiting = {False: list(stock), True: list(repaired)}

    def run(job):
        found = waiting[job.repaired].pop(0)
        return found.model_copy(update={"result": found.result.model_copy(update={"repaired": job.repaired})})

    result = decide(JOB.but(repairable=True, repair=Run()).but(**changes), run)
    assert waiting == {False: [], True: []}
    return result.verdict, result.repaired


@pytest.mark.parametrize(
    ("stock", "repaired", "expected"),
    [
        ([PASS.after(NATIVE)], [], ("pass", False)),
        ([WRONG.after(UNROLLED), PASS], [], ("wrong", False)),
        ([PASS.after(UNROLLED)], [PASS.after(NATIVE)], ("pass", True)),
        ([PASS.after(UNROLLED)], [WRONG.after(NATIVE), PASS], ("wrong", True)),
        ([PASS.after(UNROLLED)], [WRONG.after(NATIVE), WRONG, WRONG], ("pass", False)),
        ([PASS.after(UNROLLED)], [NO_LOAD.after(UNROLLED)], ("pass", False)),
        ([PASS.after(UNROLLED)], [NO_EXPORT], ("pass", False)),
        (BLOCKED, [PASS.after(UNROLLED)], ("pass", True)),
        (BLOCKED, [attempt("crash", "lower"), PASS], ("crash", True)),
        (BLOCKED, BLOCKED, ("blocked", False)),
        (BLOCKED, [attempt("timeout", "export", target_ran=False)] * 2, ("blocked", False)),
        (BLOCKED, [NO_EXPORT, PASS], ("error", True)),
    ],
)
def test_a_case_passes_only_if_every_artifact_that_is_not_blocked_does(stock, repaired, expected):
    assert decided(stock, repaired) == expected


@pytest.mark.parametrize(
    ("repaired", "verdict"),
    [
        ([WRONG, GAP, WRONG], "blocked"),
        ([NO_LOAD, NO_LOAD, NO_CALL], "blocked"),
        ([WRONG, NO_LOAD, NO_CALL], "blocked"),
        ([attempt("crash", "run", 2), NO_CALL, NO_CALL], "blocked"),
        ([GAP, GAP, PASS], "error"),
        ([GAP, GAP, GAP], "error"),
        ([NO_LOAD, WRONG], "error"),
        ([WRONG, OTHER], "wrong"),
        ([WRONG, WRONG, PASS], "wrong"),
        ([WRONG, NO_LATER_CALL], "wrong"),
        ([attempt("crash", "run", 2)] * 2, "crash"),
    ],
)
def test_a_shims_fault_is_no_vendors_and_hides_none(repaired, verdict):
    assert decided(BLOCKED, repaired)[0] == verdict


def test_a_shims_decomposition_is_no_vendors():
    own = attempt("error", "lower", message="ValueError: the vendor's own")
    assert decided(BLOCKED, [WRONG, PASS, WRONG], controls=["export"])[0] == "blocked"
    assert decided(BLOCKED, [NO_LOAD, PASS, NO_LOAD], controls=["compile"])[0] == "blocked"
    assert decided(BLOCKED, [own, PASS, NO_LOAD], controls=["export"])[0] == "error"


@pytest.mark.parametrize("changes", [{"shims": []}, {"controls": []}])
def test_a_job_whose_shims_were_chosen_gets_one_artifact(changes):
    assert decided([PASS.after(UNROLLED)], [], **changes) == ("pass", False)


@pytest.mark.parametrize(
    ("case", "target", "options", "repairs"),
    [
        (RELU, "onnxruntime", {}, True),
        (RELU, adapter("decomposes"), {}, True),
        (RELU, adapter("forwards"), {}, True),
        (RELU, "onnxruntime", {"shim": ["hooks"]}, False),
        (RELU, "onnx", {}, False),
        (RELU, adapter("refuses"), {}, False),
        ("operators/nodes/gru-bi", "onnxruntime", {}, False),
    ],
)
def test_who_gets_a_second_artifact(case, target, options, repairs):
    (job,) = jobs(case, target, **options)
    assert (bool(job.repair), job.repaired) == (repairs, bool(options))


def test_nothing_in_a_repaired_file_makes_up_for_a_node_that_loses_nan(verdict):
    result = verdict("rnn/options/nan-propagates-relu", "onnxruntime")
    assert (result.verdict, result.repaired, result.form) == ("wrong", True, "native")


def test_tanh_for_relu_is_seen_by_default(isolator):
    (job,) = jobs(RELU, "tract")
    result = isolator.run(job)
    assert (result.verdict, result.form, result.repaired) == ("wrong", "native", True)
    assert result.diagnosis == "tanh in place of relu" and "The unrolled one passes" in result.message
    again = deciding_job(job, result)
    assert (again.setup.shims, again.repair) == (["all"], None)


def test_a_crash_keeps_its_form(verdict):
    result = verdict(RELU, "tests.support.misbehaving:aborts")
    assert (result.verdict, result.form, result.repaired) == ("crash", "native", False)


def test_the_debugger_gets_the_artifact_that_decides(tmp_path):
    result, cause = execute_here(jobs(PADDING, adapter("runtime_legacy"))[0], tmp_path)
    assert (result.verdict, result.repaired, cause) == ("pass", True, None)


def test_counting_lengths_is_no_arithmetic_of_an_rnn():
    sizes, x = torch.tensor([3, 2, 2]), torch.ones(3, 3)
    assert not arithmetic(lambda: (packed_ops.lengths_of(sizes, 3), (sizes[:, None] > sizes).sum(0).sub(1)))[1]
    work = arithmetic(lambda: (x * sizes, x.sum(), sizes[None] @ sizes[:, None]))[1]
    assert {name for _, name in work} == {"aten::mul", "aten::sum", "aten::matmul"}


@pytest.mark.parametrize("name", ["exported", "compiled"])
def test_a_right_kernel_for_packed_input_passes_on_the_operators_that_the_docs_list(name):
    RECEIVED.clear()
    result = result_here("rnn/packed/unsorted-lstm", f"tests.support.aten_vendors:{name}", shims=["all"])
    assert (result.verdict, result.form, result.repaired) == ("pass", "native", True), result.message
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs" / "targets.md").read_text()))
    assert {"lstm", "sort"} <= {each.partition(".")[0] for each in RECEIVED} <= listed
