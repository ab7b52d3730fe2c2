"""Each upstream fault has a requirement that fails when the old behaviour comes back."""

import pytest

from conformance.harness.targets.routes.builtin import BUILTIN
from tests.conftest import adapter


@pytest.mark.parametrize(
    ("name", "control", "case", "words"),
    [
        (
            "loses_gradients",
            "compile",
            "rnn/weights/gradients-flattened-gru",
            "the gradient of rnn.weight_ih_l0 is off",
        ),
        ("traces_module_call", "compile", "guards/tracing/module-call-gru", "traced through Module.__call__"),
        ("guards_by_identity", "compile", "guards/numpy/replaced-gru", "4 graphs were compiled"),
        ("hides_the_rnn", "jit-trace", "rnn/graph/operator-gru", "not the expected ones"),
    ],
)
def test_the_old_behaviour_fails_and_todays_passes(judge, name, control, case, words):
    if reason := BUILTIN[control].unavailable():
        pytest.skip(reason)
    assert judge(case, control).verdict == "pass"
    result = judge(case, adapter(name, "regressions"))
    assert result.verdict == "wrong" and words in result.message, result.message


@pytest.mark.parametrize("mode", ["meta", "fake"])
def test_flatten_weight_without_a_meta_kernel_fails(judge, mode):
    """pytorch#145488: without a GPU, stock PyTorch is the old behaviour, and our shim is the fix."""
    case = f"meta/kernels/{mode}-cudnn-flatten-weight-lstm"
    assert judge(case, "eager", shims=["meta"]).verdict == "pass"
    result = judge(case, "eager")
    assert result.verdict == "error", result.message
