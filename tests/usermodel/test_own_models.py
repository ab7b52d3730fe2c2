"""A user's model as cases, in this process."""

import pytest
import torch
from torch import nn

from conformance.harness.report.try_record import Culprit, case_id
from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.execution.jobs import Ask
from conformance.harness.usermodel.dynamic import PreparedForSizes
from conformance.harness.usermodel.examine import examine
from conformance.harness.usermodel.prepared import PreparedModel
from conformance.harness.usermodel.user_model import UserModel, _split, load
from tests.conftest import adapter
from tests.support.jobs import job_of
from tests.support.own_models import Tagger, x

BOTH, ALL = ["values", "gradients"], ["values", "gradients", "dynamic"]
MODELS = {
    "bare": (BOTH, []),
    "tagger": (ALL, []),
    "nested": (BOTH, ["used as given: args[1]['gain']."]),
    "recogniser": (ALL, []),
    "bias_before_a_norm": (BOTH, []),
    "loop": (ALL, []),
    "streaming": (BOTH, ["keeps a state"]),
    "mixed": (BOTH, []),
    "packed_argument": (BOTH, ["used as given: input.batch_sizes."]),
    "large_weights": (BOTH, []),
    "masked": (BOTH, ["used as given: args[1]."]),
    "positive": (BOTH, []),
    "sampling": (BOTH, ["not compared: result['sample']."]),
    "only_float32": (BOTH, ["compared with eager's: in float64 it raises AssertionError: float32 only"]),
    "lazy_and_frozen": (BOTH, []),
}


def model(name):
    return adapter(name, "own_models")


def result_of(name, case="values", target="eager", **options):
    reference = target if target in ("eager", "export") else adapter(target, "model_targets")
    job = job_of(case=case_id(model(name), case), target=target, reference=reference, model=model(name), **options)
    return execute(job)[0].result


def studied(name, kind=PreparedModel):
    return kind(load(model(name), 0), torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", MODELS)
def test_a_messy_model_passes_on_eager_and_its_notes_say_how(name):
    facts, (cases, notes) = examine(model(name), 0), MODELS[name]
    assert list(facts.cases) == [f"model/{name}/{case}" for case in cases]
    assert len(facts.notes) == len(notes) and all(words in note for words, note in zip(notes, facts.notes, strict=True))
    assert {case: result_of(name, case).message for case in cases} == dict.fromkeys(cases, "")


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("loop", "mixed", "only_float32")])
def test_a_recurrent_weight_that_is_off_by_a_thousandth_is_caught(name):
    assert result_of(name, target="slightly_off").verdict == "wrong"


@pytest.mark.parametrize(("name", "target"), [("nested", "stateless"), ("tagger", "keeps_lengths")])
def test_a_fault_that_the_given_inputs_hide_is_caught(name, target):
    assert result_of(name, target=target).verdict == "wrong"


def test_a_hand_written_loop_is_no_fallback():
    assert result_of("loop", target="export").verdict == "pass"


def test_a_broken_eager_is_not_taken_for_a_model_that_the_oracle_cannot_follow(monkeypatch):
    stock = nn.GRU.forward
    monkeypatch.setattr(nn.GRU, "forward", lambda self, x, hx=None: stock(self, 1.1 * x, hx))
    assert result_of("bare").verdict == "wrong"


def test_the_limit_follows_eagers_own_error():
    factors = {}
    for name in ("bare", "large_weights"):
        prepared = studied(name)
        factors[name] = prepared.oracle()(*prepared.example).sums[0].factor
    assert factors["bare"] == 1 < factors["large_weights"]
    assert "magnifies rounding" in studied("cancelling").notes[0]
    assert result_of("cancelling").verdict == result_of("nearly_chaotic").verdict == "pass"


@pytest.mark.parametrize(
    ("name", "words", "mistake"),
    [
        ("missing", "has no 'missing'", True),
        ("not_a_function", "is a GRU, not a function", True),
        ("takes_arguments", "must take no arguments, but takes (size)", True),
        ("raises", "raises KeyError: 'no checkpoint'", False),
        ("returns_nothing", "but returns None", True),
        ("returns_the_model", "but returns a GRU", True),
        ("swapped", "must return an nn.Module first", True),
        ("no_tensor", "hold no tensor", True),
        ("bad_shapes", "dynamic_shapes has no 'inptu', only 'input'", True),
        ("wrong_width", "fails in eager PyTorch: RuntimeError: input.size(-1)", False),
        ("returns_text", "returns no tensor, but a str", False),
        ("cannot_be_copied", "cannot be copied and run: NotImplementedError: one of a kind", False),
        ("only_noise", "has no result that can be compared", False),
    ],
)
def test_a_bad_function_gets_one_message(name, words, mistake):
    facts = examine(model(name), 0)
    assert words in facts.refusal and facts.mistake == mistake and not facts.cases


@pytest.mark.parametrize(
    ("inputs", "split"),
    [
        ({"tokens": 1, "lengths": 2}, ((), {"tokens": 1, "lengths": 2})),
        ((1, {"lengths": 2}), ((1,), {"lengths": 2})),
        (((1,), {"lengths": 2}), ((1,), {"lengths": 2})),
        ((1, {"other": 2}), ((1, {"other": 2}), {})),
        ({"other": 2}, (({"other": 2},), {})),
        ([1, 2], ((1, 2), {})),
    ],
)
def test_a_dict_holds_keywords_if_forward_takes_them(inputs, split):
    assert _split(Tagger(), inputs) == split


def test_other_sizes_keep_to_their_bounds_and_lengths_follow_them():
    calls = studied("tagger", PreparedForSizes).calls
    assert [tuple(tokens.shape) for tokens, _ in calls] == [(6, 6), (2, 2)]
    assert all(lengths[0] == tokens.shape[1] for tokens, lengths in calls)
    assert [sound.shape[2] for (sound,) in studied("recogniser", PreparedForSizes).calls] == [14, 6]


def test_a_hint_on_an_axis_that_cannot_vary_is_left_out():
    given = UserModel(nn.GRU(4, 5), (x(),), shapes=([torch.export.Dim.AUTO] * 3,))
    assert [list(axes) for axes in PreparedForSizes(given, torch.Generator()).dims] == [[0, 1]]


@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("three", "second_layer", ("middle.rnn", True, 1, "reverse", "rnn/properties/drawn-gru-bi-l2-f32-h16")),
        ("three", "wide_input", ("middle.rnn", True, 1, "reverse", "rnn/properties/drawn-gru-bi-l2-f32-h16")),
        ("three", "slightly_off", ("encoder", True, 0, "forward", "rnn/values/lstm-uni-l1-f32")),
        ("three", "by_name", ("decoder", False, None, None, None)),
        ("tagger", "slightly_off", ("rnn", True, 0, "forward", "rnn/values/lstm-uni-l1-f32")),
        ("tagger", "refuses", ("rnn", True, None, None, "rnn/values/lstm-bi-l1-f32")),
    ],
)
def test_the_first_rnn_that_fails_is_found(name, target, expected, tmp_path):
    result_of(name, target=target, task=Ask(do="culprit", answer=str(tmp_path / "answer")))
    found = Culprit.model_validate_json((tmp_path / "answer").read_text())
    assert (found.module, found.alone, found.layer, found.direction, found.similar) == expected


def test_a_state_that_a_route_loses_is_lost_without_the_rnn_too():
    assert result_of("streaming", target="export", task=Ask(do="without-rnns")).verdict == "wrong"


def test_a_fault_outside_the_rnns_stays_without_them(tmp_path):
    result_of("tagger", target="embeddings", task=Ask(do="culprit", answer=str(tmp_path / "answer")))
    assert not (tmp_path / "answer").exists()
    assert result_of("tagger", target="embeddings", task=Ask(do="without-rnns")).verdict == "wrong"
    assert result_of("tagger", target="slightly_off", task=Ask(do="without-rnns")).verdict == "pass"
