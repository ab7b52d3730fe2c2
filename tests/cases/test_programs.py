"""The grammar, its frozen cover, and what runs a generated program."""

import json
import re

import pytest
import torch
from hypothesis import assume, given, seed, settings

from conformance.harness.cases import source
from conformance.harness.cases.case import Case
from conformance.harness.cases.catalog import catalog, find
from conformance.harness.cases.check import check_result
from conformance.harness.cases.cover import read_cover
from conformance.harness.cases.grammar import AXES
from conformance.harness.cases.oracle import Expected, Oracle, Sum
from conformance.harness.cases.program_text import listing
from conformance.harness.cases.random_inputs import draw_inputs, draw_model
from conformance.harness.cases.recipe import Recipe
from conformance.harness.cases.strategies import UNHURRIED, recipes
from conformance.harness.core.errors import UsageError
from conformance.harness.core.failure import Outcome
from conformance.harness.core.needs import Need
from conformance.harness.pytorch import compat
from conformance.harness.runner.planning.selection import choose_targets, select_jobs
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.targets.programs import play
from conformance.harness.targets.routes.base import Eager
from conformance.harness.targets.routes.graphs import is_rnn_operator
from conformance.harness.targets.subject import Subject
from tests.conftest import ROOT, adapter
from tests.support.here import result_here
from tests.support.honest_kernels import HONEST_KERNELS
from tools.cover_programs import COVERED, KINDS, STRENGTH
from tools.covering import missing

ROWS = [Recipe.parse(line.label).row for line in read_cover()]
SMALL = {"size": ("custom", "tiny", "ones"), "longest": 4, "widest": 12}


class Blank(Eager):
    """Gets every NaN and infinity right, and nothing else."""

    def build(self, model, inputs):
        return lambda *tensors: tuple(torch.where(end.isfinite(), 0, end) for end in model(*tensors))


def programs_of(target, level="standard"):
    chosen = Settings.parse(target=[target], level=level, case=["rnn/programs/*"])
    return select_jobs(chosen, choose_targets(chosen))


@pytest.mark.parametrize("kind", KINDS)
def test_any_three_features_meet_within_each_kind_of_route(kind):
    valid = KINDS[kind][0]
    assert not missing(filter(valid, ROWS), COVERED, STRENGTH, valid)


@pytest.mark.parametrize(
    ("target", "kind"),
    [
        (adapter("runtime_legacy"), "the legacy ONNX exporter"),
        (adapter("runtime"), "the dynamo ONNX exporter"),
        (adapter("sleepy"), "a subclass of Target"),
        (adapter("lowers"), "an exported program"),
        (adapter("forwards"), "a live module"),
        ("tests.support.mutants:honest", "a live module"),
        ("eager", "a live module"),
    ],
    ids=lambda value: value.rpartition(":")[2],
)
def test_a_target_gets_the_whole_cover_of_its_kind_and_no_more(target, kind):
    owed = {f"rnn/programs/{Recipe.of(row).label}" for row in ROWS if KINDS[kind][0](row)}
    jobs = [job for job in programs_of(target) if job.axes["requirement"] == "programs"]
    assert {job.case for job in jobs} == owed and all(job.scored for job in jobs)


def test_no_program_is_passed_by_a_constant():
    """Total dropout alone may rightly leave nothing."""
    for recipe in (Recipe.of(row) for row in ROWS if row["size"] in ("ones", "tiny") and row["drops"] != "total"):
        if recipe.values in ("zeros", "nonfinite"):
            with pytest.raises(Outcome, match="off by"):
                play(Case(id=recipe.label), Subject(Blank()), recipe)


def test_no_program_makes_a_compiler_unroll_for_hours():
    steps = [Recipe.of(row).steps for row in ROWS]
    assert max(steps) <= 1200 and sum(steps) <= 125_000


@seed(0)
@settings(UNHURRIED, max_examples=200)
@given(recipes())
def test_a_label_tells_the_whole_program(recipe):
    again = Recipe.parse(recipe.label)
    assert (again.row, again.actions, again.config.axes) == (recipe.row, recipe.actions, recipe.config.axes)


@seed(0)
@settings(UNHURRIED, max_examples=100)
@given(recipes(**SMALL))
def test_any_program_passes_on_eager_and_its_listing_runs(recipe):
    # Without bfloat16 kernels, eager itself raises on these.
    assume("bf16" in compat.cpu_features() or not (recipe.autocast and recipe.config.kind == "lstm"))
    play(Case(id=recipe.label), Subject(Eager()), recipe)
    names = {"build": lambda model: model}
    try:
        with torch.enable_grad():
            exec(f"{source.IMPORTS}\n{listing(recipe)}", names)
    finally:
        torch.set_default_dtype(torch.float32)
    assert isinstance(names["out1"][0], torch.Tensor)


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("gru-bi-l1-f32-cell", "a cell is one layer"),
        ("gru-uni-l1-f32-sorted-unsorted", "contradicts"),
        ("gru-uni-l1-f32-dynamic-sorted", "it is spelled gru-uni-l1-f32-sorted-dynamic"),
        ("gru-uni-l1-f32-cell-indexed", "only a hand-written recurrence has a spelling"),
        ("gru-uni-l1-f32-cell-layernorm", "a LayerNorm cell is an LSTM's"),
        ("gru-uni-l1-f32-cell-stepped-written", "takes an index"),
        ("tanh-uni-l1-f32-retentive", "the gate that forgets"),
        ("gru-uni-l1-f32-dobb", "makes no call"),
        ("gru-uni-l1-f32-do" + "l" * 25, "is not an option"),
        ("gru-uni-l1-f32-t99999999999", "limit"),
        ("gru-uni-l9-f32-cell", "layers"),
    ],
)
def test_an_impossible_program_is_refused_with_the_cause(label, words):
    with pytest.raises(UsageError, match=words):
        find(f"rnn/programs/{label}")


def test_only_the_frozen_programs_are_scored():
    assert not find("rnn/programs/gru-uni-l1-f32-t9-unsorted-dolle").scored


@pytest.mark.parametrize("packing", AXES["input"][1:])
def test_the_oracle_follows_real_packing_without_torchs_kernels(packing):
    recipe = Recipe.parse(f"lstm-bi-l2-f64-handed-{packing}-chain-residual")
    case = Case(config=recipe.config)
    model, inputs = draw_model(case, recipe), draw_inputs(case, recipe, recipe.config, 1)
    oracle = Oracle(model)
    with torch.profiler.profile() as profile:
        truth = oracle(*inputs)
    names = {event.name.partition("::")[2] for event in profile.events()}
    assert "sigmoid" in names and not [name for name in names if is_rnn_operator(name) or "pack" in name]
    torch.testing.assert_close(model(*inputs), truth.values)


@pytest.mark.parametrize(
    ("dtype", "added", "limit"),
    [
        (torch.float32, Sum(512, 300), 32),
        (torch.float32, Sum(1032), 64),
        (torch.float16, Sum(5500, 8), 4),
        (torch.float16, Sum(1, 264), 24),
    ],
)
def test_a_limit_grows_with_the_root_of_a_long_sum(dtype, added, limit):
    exact = torch.ones(1, dtype=torch.float64)
    with pytest.raises(Outcome, match=f"limit {limit};"):
        check_result(2 * exact.to(dtype), Expected(exact, dtype, sums=[added]))


@pytest.mark.parametrize(
    "turn", [pytest.param(turn, marks=pytest.mark.long if turn else ()) for turn in range(len(HONEST_KERNELS))]
)
def test_an_honest_kernel_passes_a_sample(judge, turn):
    jobs = programs_of(HONEST_KERNELS[turn])[turn::60]
    results = [judge(job.case, job.setup.reference) for job in jobs]
    assert not [(result.case, result.message) for result in results if result.verdict != "pass"]


@pytest.mark.parametrize("number", [4, 28, 30])
def test_no_spike_cancels_the_bias_of_a_saturated_unit(judge, number):
    """These seeds draw a far-out weight for that unit, whose product with a spike would be as large as its bias."""
    case = "rnn/programs/tanh-uni-l1-f32-batchfirst-long-learned-cell-trained-spiky-head-edited"
    result = judge(case, "tests.support.honest_kernels:bfloat16_operands", seed=number)
    assert result.verdict == "pass" and result.error < result.limit / 2, result.message


def test_a_real_runtime_passes_with_evidence_from_later_calls(verdict):
    label = "gru-bi-l2-f32-batchfirst-learned-zeros-linear-chain-head-twins"
    assert verdict(f"rnn/programs/{label}", adapter("runtime")).verdict == "pass"


@pytest.mark.parametrize(
    ("case", "mutant", "smallest"),
    [
        ("programs-gru", "arithmetic:reverse_output_not_flipped", r"gru-bi-l1-f32-t2-b1-i1-h1:"),
        ("scripts-gru", "runtime:reuses_its_output_buffer", r"gru-uni-l1-f32-t1-b1-i1-h1-do[a-z]{2}:"),
        ("oracle-lstm", "arithmetic:forget_bias", r"lstm-uni-l1-f32-t1-b1-i1-h1$"),
    ],
)
def test_a_property_shrinks_its_failure(judge, case, mutant, smallest):
    result = judge(f"rnn/properties/{case}", f"tests.support.mutants.{mutant}")
    assert result.verdict == "wrong" and re.search(smallest, result.message), result.message


STALE = '''
from conformance import compile_target


def backend(graph, example_inputs):
    """Takes a learned state for zeros."""
    names = [node.name for node in graph.graph.nodes if node.op == "placeholder"]
    return lambda *tensors: graph(*(0 * t if "h0" in name else t for name, t in zip(names, tensors)))


target = compile_target("acme", backend, runs_on_torch=True, dtypes=["f32"], training=False, dynamic_shapes=False)
'''


@pytest.mark.long
def test_a_saved_program_fails_in_run_and_in_repro_and_shows_its_source(command, tmp_path):
    (tmp_path / "acme.py").write_text(STALE)
    saved = {"case": "rnn/programs/gru-uni-l1-f32-t2-learned-dolle", "seed": 7}
    (tmp_path / "saved.json").write_text(json.dumps(saved))
    done = command("run", "--target", "acme.py:target", "--case", "saved.json")
    assert done.status == 1 and "h = self.h0.expand(-1, x.shape[1], -1).contiguous()" in done.output, done.output
    done = command("repro", "--target", "acme.py:target", "--case", "saved.json", "--out", "bug")
    assert done.status == 0 and "FAILED: call 1: Y is off" in done.output, done.output


@pytest.mark.long
def test_fuzz_finds_a_fault_that_needs_a_program(command):
    target = "tests.support.mutants.escaped:packed_layers_share_state"
    done = command("fuzz", "--target", target, "--minutes", 2, "--seed", 1, PYTHONPATH=str(ROOT))
    assert done.status == 1 and "pack_padded_sequence(x, lengths)" in done.output, done.output
    (saved,) = (done.folder / "rnn-results").glob("*-seed1.json")
    recipe = Recipe.parse(json.loads(saved.read_text())["case"].rpartition("/")[2])
    changed = {name for name, values in AXES.items() if recipe.row[name] != values[0]}
    assert changed - {"size"} == {"layers", "input"}  # sizes that were drawn shrink below the default ones


def test_only_onnx_targets_get_the_operators():
    nodes = [case for case in catalog().values() if Need.ONNX_FILE in case.needs]
    chosen = Settings.parse(target=[adapter("claims_everything"), adapter("runtime")], case=["operators/*"])
    assert [job.target for job in select_jobs(chosen, choose_targets(chosen))] == ["runtime"] * len(nodes)


@pytest.mark.parametrize(
    ("target", "node", "expected"),
    [
        ("onnxruntime", "lstm-bi", "pass"),
        ("onnxruntime", "lstm-forward-layout1", "error"),
        ("openvino-onnx", "lstm-forward-peepholes", "wrong"),
        ("openvino-onnx", "lstm-forward-coupled", "wrong"),
        ("tract", "gru-reverse", "wrong"),
        ("tract", "rnn-forward-relu", "wrong"),
        ("tract", "gru-forward-clip", "wrong"),
        ("onnx-reference", "gru-forward-ragged-lens", "wrong"),
        ("onnx-reference", "lstm-forward-clip", "wrong"),
    ],
)
def test_a_runtime_on_a_node(verdict, target, node, expected):
    assert verdict(f"operators/nodes/{node}", target).verdict == expected


@pytest.mark.long
def test_operators_count_in_a_vendors_score_and_have_a_repro(command):
    cases = ["--case=operators/nodes/rnn-forward-relu", "--case=rnn/values/gru-uni-l1-f32"]
    done = command("run", "--target", "tract", *cases)
    assert re.search(r"score +50%\s+ONNX operator score +0%", done.output), done.output
    done = command("repro", "--target", "tract", cases[0], "--out", "bug")
    assert done.status == 0 and "FAILED: call 1: Y is off" in done.output, done.output


def test_no_program_subtracts_two_outputs_in_a_half_type():
    """Their rounding would be all that is left, as it was with this seed."""
    case = "rnn/programs/gru-uni-l2-f16-ones-total-trained-sequences-zeros-linear-pair-stream"
    result = result_here(case, "eager", seed=255)
    assert result.verdict == "pass" and result.error < result.limit / 2
