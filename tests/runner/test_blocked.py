"""No failure of a vendor's own leaves its score."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from conformance.harness.core.compare import Array, Tolerance, WrongValues
from conformance.harness.core.failure import Failure, Kind
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.runner.execution.blocked import unless_blocked
from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.execution.jobs import Attempt
from tests.conftest import adapter
from tests.support.here import bad, jobs
from tests.support.jobs import job_of

GRU, PADDING, LENGTHS = "rnn/values/gru-uni-l1-f32", "rnn/packed/padding-value-gru", "rnn/packed/lengths-gru"
JOB = job_of(case=GRU, target="acme", reference="acme.py:target", vendor=True, plug_ins=True, controls=["a", "b"])


KINDS = {
    "wrong": Kind.ASSERTION,
    "error": Kind.RAISED,
    **{k: Kind(k) for k in ("fallback", "crash", "timeout", "skipped")},
}


def attempt(verdict, stage="compare", step=1, target_ran=True, off=None, message="why", dtype="float32"):
    """With `off`, a result that should have been ones is wrong by that much."""
    if verdict == "pass":
        return Attempt(result=JOB.result(None))
    limits, values = Tolerance.of(dtype), None
    failure = Failure(KINDS[verdict], Stage(stage), message, step=step, exception=message.partition(":")[0])
    if off is not None and verdict == "wrong":
        values = pickle.dumps(WrongValues([Array(np.full(3, 1.0 + off), "float32")], limits))
        failure = replace(failure, kind=Kind.VALUES, error=abs(off) / limits.eps, limit=limits.limit)
    return Attempt(result=JOB.result(failure), target_ran=target_ran, values=values)


def blame(own, *controls):
    """Also gives the controls that were run."""
    waiting = [own, *controls]
    result = unless_blocked(JOB, lambda job: waiting.pop(0))
    return result, controls[: len(controls) - len(waiting)]


FIELDS = {
    "verdict": st.sampled_from([verdict for verdict in Verdict if verdict != Verdict.BLOCKED]),
    "stage": st.sampled_from(Stage),
    "step": st.integers(1, 3),
    "target_ran": st.booleans(),
    "off": st.sampled_from([None, 0.5, -0.5, 1e-3]),
    "message": st.sampled_from(["RuntimeError: one", "ValueError: two", "NotImplementedError: three"]),
}
# A control is mostly like the vendor's attempt, or next to no draw would be blocked.
CHANGES = st.lists(st.sampled_from(list(FIELDS)), max_size=2, unique=True).flatmap(
    lambda names: st.fixed_dictionaries({name: FIELDS[name] for name in names})
)


def test_a_failure_counts_unless_every_control_shows_the_very_same_one_or_refuses_the_call():
    blocked = set()

    @seed(12)
    @settings(max_examples=600, database=None, deadline=None)
    @given(st.fixed_dictionaries(FIELDS), CHANGES, CHANGES)
    def check(fields, first, second):
        own = attempt(**fields)
        result, asked = blame(own, attempt(**{**fields, **first}), attempt(**{**fields, **second}))
        assert own.result.message in result.message
        if result.verdict != Verdict.BLOCKED:
            assert (result.verdict, result.stage) == (own.result.verdict, own.result.stage)
            return
        blocked.add(own.result.verdict)
        assert not (own.result.verdict == Verdict.CRASH and own.target_ran)
        assert len(asked) == (1 if own.result.stage in (Stage.EXPORT, Stage.VALIDATE) else 2)
        for control in asked:
            assert control.result.failure.step == own.result.failure.step
            if (own.result.verdict, control.result.verdict, control.result.stage) != ("wrong", "error", "run"):
                assert (control.result.verdict, control.result.stage) == (own.result.verdict, own.result.stage)
                assert control.values == own.values
        assert asked[0].result.message in result.message.partition("\n")[0]

    check()
    assert blocked == {Verdict.WRONG, Verdict.FALLBACK, Verdict.ERROR, Verdict.CRASH}


def test_a_control_that_is_within_the_vendors_declared_precision_blocks_nothing():
    own = attempt("wrong", off=0.05, dtype="bfloat16")
    assert blame(own, *[attempt("wrong", off=1e-4)] * 2)[0].verdict == "wrong"
    assert blame(own, *[attempt("wrong", off=0.04)] * 2)[0].verdict == "blocked"


def test_a_controls_own_gap_blocks_nothing():
    gap = attempt("error", "run", message="NotImplementedError: no such activation")
    assert blame(attempt("error", "run"), attempt("error", "run"), gap)[0].verdict == "error"


def test_refusing_a_repeated_call_is_not_refusing_the_cases_last_one():
    own = execute(jobs(GRU, bad("refuses_when_warm"))[0])[0]
    control = execute(jobs(GRU, adapter("refuses"))[0])[0]
    control.result.failure = replace(control.result.failure, exception="ValueError")
    assert (own.result.verdict, own.result.stage) == (control.result.verdict, control.result.stage) == ("error", "run")
    assert blame(own, control, control)[0].verdict == "error"


def test_nothing_of_the_vendors_goes_with_a_control():
    asked = []
    job = JOB.but(options={"level": 3}, shims=["onnx", "rolled", "acme.py:shim"], device="npu:0")
    unless_blocked(job, lambda each: asked.append(each.setup) or attempt("error", "export"))
    assert [(s.options, s.shims, s.device, s.plug_ins) for s in asked[1:]] == [({}, ["onnx", "rolled"], "cpu", False)]


@pytest.mark.parametrize(
    ("target", "case", "expected", "words"),
    [
        (bad("aborts"), LENGTHS, "crash", ["SIGABRT"]),
        (adapter("runtime_legacy"), "rnn/options/nan-propagates-relu", "wrong", ["NaN"]),
        (adapter("runtime_legacy"), PADDING, "blocked", ["without runtime-legacy too", "runtime-legacy fails with"]),
        (bad("shifts"), PADDING, "wrong", ["fails in another way"]),
        (adapter("runtime_legacy"), LENGTHS, "blocked", []),
        (bad("cannot_load"), LENGTHS, "error", ["no board"]),
        (bad("too_large"), GRU, "error", ["No space left on device", "printed: opening the board"]),
        (bad("absent_provider"), GRU, "fallback", ["QNNExecutionProvider", "printed: ", "UserWarning"]),
        (bad("uses_temp"), GRU, "pass", []),
        (bad("skips"), GRU, "error", ["it declined the case: not today"]),
        (bad("skips_as_pytest"), GRU, "error", ["not today"]),
        (bad("interrupts"), GRU, "error", ["KeyboardInterrupt"]),
    ],
    ids=lambda value: value.rpartition(":")[2] if isinstance(value, str) else "",
)
def test_real_verdicts_on_what_stock_pytorch_makes(isolator, target, case, expected, words):
    result = isolator.run(jobs(case, target)[0].but(repair=None))
    assert result.verdict == expected and all(word in result.message for word in words), result.message


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_around_a_break_the_rnn_alone_may_be_left_to_eager(verdict, kind):
    """The shim makes Dynamo resume after the RNN."""
    result = verdict(f"guards/breaks/around-rnn-{kind}", bad("around"), shim=["capture"])
    assert result.verdict == "pass", result.message
    result = verdict(f"guards/breaks/around-rnn-{kind}", adapter("forwards"), shim=["capture"])
    assert (result.verdict, result.message) == ("fallback", "PyTorch still ran aten::linear")


def test_a_timeout_counts_where_pytorch_fails_too(isolator):
    assert isolator.run(jobs(LENGTHS, bad("sleeps"))[0].but(timeout=1)).verdict == "timeout"


def test_a_length_that_the_exporter_froze_blocks_only_a_target_that_gets_that_far(verdict):
    unblocked = verdict("rnn/dynamic/length-gru", adapter("runtime"))
    assert (unblocked.verdict, unblocked.repaired) == ("pass", True)
    cannot_load = verdict("rnn/dynamic/length-gru", bad("cannot_load_dynamo"))
    assert (cannot_load.verdict, cannot_load.stage) == ("error", "lower")


def test_a_runtime_that_does_not_check_shapes_is_not_wrong_for_a_length_that_the_exporter_froze(verdict):
    result = verdict("rnn/dynamic/second-build-relu", "onnx-reference")
    assert result.repaired and "has shape" not in result.message


def test_a_wrong_result_is_excused_only_if_every_control_refuses_that_very_call():
    own, refusal = attempt("wrong", step=2), attempt("error", "run", step=2)
    assert blame(own, refusal, refusal)[0].verdict == "blocked"
    for other in (
        attempt("error", "run", 3),
        attempt("pass"),
        attempt("error", "run", 2, message="NotImplemented: no"),
    ):
        assert blame(own, refusal, other)[0].verdict == "wrong"


def test_a_third_partys_shim_that_breaks_export_blocks_nothing(verdict):
    result = verdict(GRU, adapter("runtime_legacy"), shim=[bad("breaks_export")])
    assert (result.verdict, result.stage) == ("error", "export")


def test_a_run_of_blocked_cases_exits_2(in_process):
    case = "rnn/values/lstmp-uni-l1-f32"  # which the legacy exporter refuses under the shims too
    status, output = in_process("run", "--target", adapter("runtime_legacy"), "--case", case, "-n", 0)
    assert status == 2 and "Nothing was learned" in output and "as expected" not in output
