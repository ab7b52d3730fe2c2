"""What an ONNX adapter may ask for."""

import pytest

from conformance.harness.runner.execution.execute import execute
from conformance.harness.targets.registry import resolve
from tests.conftest import adapter
from tests.support.here import jobs
from tests.support.mutants import MUTANTS

GRU = "rnn/values/gru-uni-l1-f32"


def test_an_opset_examples_and_early_imports(verdict):
    message = verdict(GRU, adapter("telling", "runtimes")).message
    assert "opset 12, examples [(3, 5, 7), (1, 5, 11)], preloaded True" in message


def test_a_backend_class_is_an_adapter(verdict):
    assert verdict(GRU, adapter("Backend", "runtimes")).verdict == "pass"


@pytest.mark.long
def test_it_has_a_repro_too(command):
    done = command("repro", "--target", adapter("Backend", "runtimes"), "--case=rnn/values/gru-uni-l1-f64", "--out=bug")
    assert done.status == 0 and "does not support double" in done.output, done.output


@pytest.mark.parametrize("case", ["rnn/values/lstm-bi-l3-f32", "rnn/values/tanh-bi-l2-f32"])
def test_a_quantized_runtime_needs_and_meets_the_limit_of_int8(judge, case):
    """On stock PyTorch's file, since this quantizer leaves a repaired nn.RNN in float."""
    result = judge(case, adapter("quantized", "runtimes"))
    assert (result.verdict, result.limit) == ("pass", 16) and result.error > 0.1, result.message


@pytest.mark.parametrize("name", ["gru_gates_swapped", "no_recurrent_bias", "final_cell_is_activated"])
def test_that_limit_still_catches_a_structural_fault(monkeypatch, name):
    monkeypatch.setattr(resolve(MUTANTS[name].reference), "precision", "int8")
    results = (execute(job)[0].result for job in jobs("rnn/*", MUTANTS[name].reference, level="smoke"))
    assert ("wrong", 16) in ((result.verdict, result.limit) for result in results)
