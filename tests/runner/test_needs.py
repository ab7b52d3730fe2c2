"""A wrong case finds out what its failure needs, and causes are told apart by that."""

import pytest
from expecttest import assert_expected_inline

from conformance.harness.report.causes import causes_of
from conformance.harness.report.text import cause_line
from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.execution.needs import needs_of
from tests.conftest import adapter
from tests.support.here import jobs, result_here
from tests.support.mutants import MUTANTS
from tests.support.reports import report


def shrunk(case, target):
    (job,) = jobs(case, MUTANTS[target].reference if target in MUTANTS else target)
    attempt, outcome = execute(job)
    return attempt.result.model_copy(update={"shrunk": needs_of(job, attempt.result, outcome)})


@pytest.mark.parametrize(
    ("mutant", "case", "needs"),
    [
        ("packed_layers_share_state", "programs/gru-bi-l2-f16-unsorted-linear", {"layers": 2, "input": "unsorted"}),
        ("forget_bias", "options/lstm-bi-l2-f32-batchfirst", {"type": "lstm"}),
        ("swallows_nan", "options/nan-propagates-gru", {"values": "nonfinite"}),
        ("state_leaks_between_calls", "programs/tanh-uni-l1-f32-edited", {"history": "call"}),
        ("frozen_weights", "programs/tanh-bi-l1-f32-reloaded", {"history": "update"}),
    ],
)
def test_what_a_failure_needs(mutant, case, needs):
    found = shrunk(f"rnn/{case}", mutant).shrunk
    assert (found.features, found.complete) == (needs, True)


def test_two_faults_are_two_causes():
    both = "tests.support.mutants.pairs:forget_bias+state_leaks_between_calls"
    labels = ["lstm-bi-l2-f32", "lstmp-uni-l1-f64-unsorted", "gru-uni-l2-f32-doll", "relu-bi-l1-f64-twins"]
    causes = causes_of(report(*(shrunk(f"rnn/programs/{label}", both) for label in labels)))
    assert_expected_inline(
        "".join(f"{cause_line(cause)}\n" for cause in causes),
        """\
2 wrong: Where type is lstm or lstmp. The values are off.
2 wrong: The values are off. The first call is right, and a later one is not.
""",
    )


def test_a_crash_in_a_smaller_program_leaves_the_verdict(verdict):
    wrong, crashing = (
        verdict("rnn/values/gru-bi-l2-f32", adapter(name, "kernels")) for name in ("never_reverses", "dies_if_plainer")
    )
    assert wrong.shrunk.features == {"direction": "bi"}
    assert (crashing.verdict, crashing.message, crashing.shrunk) == ("wrong", wrong.message, None)


def test_a_built_in_target_and_an_exported_one_try_nothing():
    targets = ("eager", "onnxruntime", adapter("never_reverses", "kernels"))
    assert [jobs("rnn/values/gru-bi-l2-f32", target)[0].shrinks for target in targets] == [False, False, True]


def test_a_node_gets_its_mistake_and_its_place():
    result = result_here("operators/nodes/lstm-reverse", adapter("target", "forwards_only"))
    assert result.diagnosis == "running the reverse direction forwards"
    assert result.first_wrong == {"layer": 0, "direction": "reverse", "step": 4}
