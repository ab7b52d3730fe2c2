import shutil
import subprocess

import pytest
import torch
from torch import nn

from conformance import kernel_target
from conformance.testing import assert_conforms
from examples.numpy_kernel import target as honest
from tests.conftest import ROOT, adapter

HONEST, GRU = f"{ROOT}/examples/numpy_kernel.py:target", "rnn/values/gru-uni-l1-f32"
IN_FLOAT32 = [
    "rnn/values/lstmp-bi-l2-f32",
    "rnn/options/relu-uni-l2-f32-nobias-unbatched-nostate",
    "rnn/packed/stacked-gru",
    "rnn/packed/unsorted-lstm",
    "rnn/dynamic/length-tanh",
    "rnn/cells/loop-lstm",
    "rnn/inputs/operator-state-lstm",
    "rnn/inputs/sequence-gru",
    "rnn/precision/quantized-lstm",
    "rnn/models/speaker-encoder-autocast",
    "guards/stale/dropout-lstm",
]


def kernel(name):
    return adapter(name, "kernels")


@pytest.mark.parametrize("case", [*IN_FLOAT32, "rnn/values/gru-bi-l2-bf16", "rnn/values/lstm-bi-l3-f64"])
def test_an_honest_kernel_passes(verdict, case):
    result = verdict(case, HONEST)
    assert result.verdict == "pass", result.message


@pytest.mark.slow
def test_the_example_in_c_passes(verdict, tmp_path):
    for name in ("kernel.c", "c_kernel.py"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "kernel.c", "-o", "kernel.so", "-lm"], cwd=tmp_path, check=True)
    results = [verdict(case, f"{tmp_path}/c_kernel.py:target") for case in IN_FLOAT32]
    assert {result.case: result.message for result in results if result.verdict != "pass"} == {}


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("tanh_for_relu", "rnn/values/relu-uni-l1-f32"),
        ("ignores_lengths", "rnn/packed/unsorted-lstm"),
        ("needs_sorted_lengths", "rnn/packed/sorted-gru"),
        ("never_reverses", "rnn/values/gru-bi-l1-f32"),
        ("updates_its_state", "rnn/state/untouched-lstm"),
        ("reuses_a_buffer", "rnn/state/untouched-lstm"),
        ("keeps_packed_weights", "guards/stale/in-place-gru"),
    ],
)
def test_a_faulty_kernel_is_wrong(verdict, name, case):
    assert verdict(case, kernel(name)).verdict == "wrong"


def test_output_past_a_sequences_length_is_not_read(verdict):
    assert verdict("rnn/packed/stacked-lstm", kernel("nan_past_the_end")).verdict == "pass"


@pytest.mark.parametrize(
    ("name", "due", "words"),
    [
        ("raises", "error", "RuntimeError: no such kernel"),
        ("short_output", "wrong", "layer 0, forward direction: the kernel's output has shape (2, 5, 11), expected (3,"),
        ("wide_output", "wrong", "the kernel's output has dtype float64, expected float32"),
        ("bare_state", "wrong", "the kernel returned (array, array), expected (array, (array, array))"),
        ("no_cell", "wrong", "the kernel returned (array, (array,)), expected (array, (array, array))"),
        ("nothing", "wrong", "the kernel returned NoneType"),
    ],
)
def test_a_bad_answer_is_that_cases_verdict(verdict, name, due, words):
    result = verdict("rnn/values/lstm-uni-l1-f32", kernel(name))
    assert result.verdict == due and words in result.message


def test_a_kernel_that_calls_pytorch_falls_back_unless_it_says_so(verdict):
    assert "aten::gru" in verdict(GRU, kernel("by_pytorch")).message
    assert [verdict(GRU, kernel(name)).verdict for name in ("by_pytorch", "declares_pytorch")] == ["fallback", "pass"]


@pytest.mark.parametrize(
    ("name", "case", "due"),
    [
        ("wrong_at_the_third_call", GRU, "wrong"),
        ("pytorch_for_long_inputs", "rnn/options/long-t260-gru", "fallback"),
        ("pytorch_in_a_thread", GRU, "fallback"),
    ],
)
def test_a_kernel_is_watched_at_every_size_and_in_later_calls(verdict, name, case, due):
    assert verdict(case, kernel(name)).verdict == due


def test_options_are_keywords_of_the_kernel(verdict):
    assert [verdict(GRU, kernel("scaled"), option=[f"scale={n}"]).verdict for n in (1, 2)] == ["pass", "wrong"]


class AfterAttention(nn.Module):
    def __init__(self, second):
        super().__init__()
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.rnn, self.second = nn.GRU(4, 4, batch_first=True), second

    def forward(self, x):
        return self.second(self.rnn(self.attention(x))[0])[0]


def test_the_rest_of_a_model_runs_in_pytorch_but_no_rnn_does():
    x = torch.randn(2, 3, 4)
    assert_conforms(honest, AfterAttention(nn.LSTM(4, 4)), x)
    with pytest.raises(AssertionError, match="fallback"):
        assert_conforms(honest, AfterAttention(torch.jit.trace(nn.LSTM(4, 4), x)), x)
    with pytest.raises(AssertionError, match="the kernel never ran"):
        assert_conforms(honest, nn.Linear(4, 4), x)


def test_the_layer_must_be_a_function():
    with pytest.raises(TypeError, match="layer must be a function, not str"):
        kernel_target("acme", "kernel.so")


def test_its_failure_has_a_repro(command):
    done = command("repro", "--target", kernel("never_reverses"), "--case", "rnn/packed/stacked-gru", "--out", "bug")
    assert done.status == 0, done.output
    assert "to rnn/programs/tanh-bi-l1-f32-t2-b1-i1-h1 in" in done.output and "first wrong at layer 0" in done.output
