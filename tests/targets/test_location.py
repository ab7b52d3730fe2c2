"""`first_wrong` has the keys that the values prove, and no other."""

import pytest

from conformance.harness.core.location import first_wrong
from tests.support.here import result_here

F, R = {"direction": "forward"}, {"direction": "reverse"}


def planted(fault, case):
    result = result_here(f"rnn/{case}", f"tests.support.planted:{fault}")
    assert result.verdict == "wrong", result.message
    return result


@pytest.mark.parametrize(
    ("fault", "case", "due"),
    [
        ("kernel_state_1_reverse_2", "values/lstm-bi-l3-f32", {"layer": 1, **R, "step": 2}),
        ("kernel_output_0_forward_1", "values/gru-uni-l2-bf16", {"layer": 0, **F, "step": 1}),
        ("kernel_final_0_reverse_0", "values/tanh-bi-l2-f32", {"layer": 0, **R}),
        ("kernel_state_0_reverse_1", "packed/stacked-gru", {"layer": 0, **R, "step": 1}),
        ("whole_state_1_reverse_1", "values/lstm-bi-l2-f32", {"layer": 1, **R, "step": 1}),
        ("whole_state_0_reverse_1", "options/gru-bi-l2-f32-batchfirst", {"layer": 0, **R, "step": 1}),
        ("whole_state_0_forward_2", "options/tanh-uni-l2-f32-unbatched", {"layer": 0, **F, "step": 2}),
        ("whole_state_0_forward_1", "values/gru-bi-l3-f32", {"layer": 0, **F}),
        # Each of these leaves the first layer's final states right.
        ("whole_output_0_forward_1", "values/gru-uni-l2-f32", {**F, "step": 1}),
        ("whole_state_0_forward_1", "programs/tanh-uni-l2-f32-t40", {**F, "step": 1}),
        ("whole_output_0_reverse_1", "values/gru-bi-l2-f32", None),
        ("whole_state_0_forward_1", "programs/gru-uni-l1-f32-handed", None),
    ],
)
def test_a_planted_fault(fault, case, due):
    assert planted(fault, case).first_wrong == due


def test_the_message_names_the_axes():
    last = planted("kernel_state_1_reverse_2", "values/lstm-bi-l2-f32").message.splitlines()[-1]
    assert last.startswith("first wrong at layer 1, reverse direction, step 2: h[batch ") and ", unit " in last


def test_results_that_are_overwritten_later_have_no_place():
    result = result_here("rnn/programs/gru-uni-l1-f32-doll", "tests.support.kernels:reuses_a_buffer")
    assert (result.verdict, result.first_wrong) == ("wrong", None)


def test_an_error_that_creeps_up_begins_nowhere():
    assert [first_wrong(errors) for errors in ([0.1, 9], [0.4, 0.9, 1.5, 99], [0.5], [])] == [1, None, None, None]
