"""The calls that show who ran the RNN are judged too, and a declared precision gives no false failure."""

import pytest
import torch

from conformance.evidence.modules import rnn_modules
from conformance.harness.cases import relu_margin
from conformance.harness.cases.catalog import find
from conformance.harness.cases.check import Comparisons, comparing
from conformance.harness.cases.oracle import Oracle
from conformance.harness.core.adapter import Adapter, Target
from conformance.harness.core.failure import Outcome
from conformance.harness.runner.execution.execute import execute
from conformance.harness.targets.requirement import call_requirement
from conformance.harness.targets.routes.graphs import Graph, Node
from conformance.harness.targets.subject import Subject
from conformance.rnn.test_dropout import MaskFinder, revealing_model
from tests.support import rounding
from tests.support.here import bad, jobs, result_here

GRU, LATER = "rnn/values/gru-uni-l1-f32", "in a later call"


@pytest.mark.parametrize(
    ("name", "case", "verdict", "words"),
    [
        ("zeros_when_warm", GRU, "wrong", LATER),
        ("zeros_when_warm", "rnn/properties/stacked-gru", "wrong", LATER),
        ("wrecks_when_warm", GRU, "wrong", LATER),
        ("later_gradients", "rnn/gradients/all-gru", "wrong", f"{LATER}, which shows who ran the RNN: the gradient"),
        ("memoises", GRU, "fallback", "aten::gru"),
        ("memoises", "rnn/options/size-ones-gru", "fallback", "aten::gru"),
        ("memoises", "rnn/properties/batch-order-gru", "fallback", "aten::gru"),
        ("nothing", "rnn/properties/stacked-gru", "error", "could not be used"),
        ("refuses_for_good", "rnn/inputs/operator-state-gru", "error", "the context is lost"),
        ("arrays", "rnn/values/lstm-uni-l1-f32", "pass", ""),
        ("nested_arrays", "rnn/values/lstm-uni-l1-f32", "pass", ""),
    ],
)
def test_verdicts(name, case, verdict, words):
    result = result_here(case, bad(name))
    assert result.verdict == verdict and words in result.message, result.message


@pytest.mark.parametrize("case", ["rnn/gradients/optimizer-relu", "rnn/dropout/backward-lstm"])
def test_right_repeats_of_a_changed_or_random_model_are_not_wrong(case, monkeypatch):
    monkeypatch.setattr(rounding.bf16, "runs_on_torch", False)
    assert result_here(case, "tests.support.rounding:bf16").verdict == "fallback"


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_a_declared_precision_gives_no_false_failure(precision):
    chosen = jobs("rnn/{gradients/*,dropout/*,*/gradients-*}", f"tests.support.rounding:{precision}")
    results = [execute(job)[0].result for job in chosen if job.axes["type"] == "relu" or "dropout" in job.case]
    assert len(results) > 50 and not [(each.case, each.message) for each in results if each.verdict != "pass"]


def test_the_rounding_kernel_needs_its_declaration(monkeypatch):
    monkeypatch.setattr(rounding.f16, "precision", None)
    assert result_here("rnn/gradients/all-gru", "tests.support.rounding:f16").verdict == "wrong"


@pytest.mark.parametrize("seed", range(8))
def test_masks_that_the_output_cannot_tell_apart_leave_room_below_the_limit(seed):
    result = result_here("rnn/dropout/random-lstmp", "tests.support.rounding:bf16", seed=seed)
    assert result.verdict == "pass" and result.error < result.limit / 2


@pytest.mark.parametrize("kind", ["tanh", "relu", "gru", "lstm", "lstmp"])
def test_a_coarse_precision_leaves_most_masks_decided(kind):
    case = find(f"rnn/dropout/backward-{kind}").but()
    model, inputs = revealing_model(case), case.inputs()
    finder = MaskFinder(case, model)
    with comparing(Comparisons(Adapter(precision="bf16"))):
        finder.account_for(model(*inputs), inputs)
    (kept,) = finder.decided([torch.ones(1, case.config.batch, 1)])
    assert kept.mean() > 0.5


@pytest.mark.parametrize("variant", ["wide", "long", "bi-l2", "unbatched-nostate"])
def test_inputs_soon_get_clear_of_the_kinks(variant, monkeypatch):
    monkeypatch.setattr(relu_margin, "_NUDGES", 200)
    for seed in range(3):
        case = find(f"rnn/gradients/all-{variant}-relu").but(seed=seed)
        oracle = Oracle(case.model(), torch.bfloat16)
        assert oracle.kink_distance(*relu_margin.away_from_kinks(oracle, case.inputs, torch.float32)) > 2 * 2**-7


@pytest.mark.parametrize("error", [KeyError, IndexError])
def test_a_failed_lookup_in_a_vendors_results_is_the_vendors_error(error):
    def requirement(case, target):
        raise error("h_n")

    case, subject = find(GRU).but(requirement=requirement), Subject(Target("acme"))
    subject.used = True
    with pytest.raises(Outcome, match="could not be used") as raised:
        call_requirement(case, subject, vendor=True)
    assert raised.value.verdict == "error"
    with pytest.raises(error):
        call_requirement(case, subject, vendor=False)


@pytest.mark.parametrize(("product", "counts"), [("bmm", True), ("MatMul", True), ("addmm", True), ("mul", False)])
def test_a_graph_and_a_delegate_agree_on_what_an_unrolled_rnn_is(product, counts):
    assert Graph([Node(product), Node("tanh")]).computes is counts
    assert bool(rnn_modules([("rnn", product), ("rnn", "tanh")])) is counts
