"""The cases, their ids and the levels."""

import itertools
from contextlib import suppress

import pytest
import torch
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from conformance.harness.cases.catalog import catalog, find
from conformance.harness.cases.config import Config
from conformance.harness.cases.strategies import UNHURRIED, recipes
from conformance.harness.core.errors import UsageError
from conformance.harness.runner.planning.selection import choose_targets, select_jobs
from conformance.harness.runner.planning.settings import Settings
from conformance.rnn.test_options import COVER
from tools.generate import generated

CORE_AXES = (["tanh", "relu", "gru", "lstm", "lstmp"], ["uni", "bi"], ["l1", "l2", "l3"], ["f64", "f32", "f16", "bf16"])
CORE = {"rnn/values/" + "-".join(axes) for axes in itertools.product(*CORE_AXES)}


def selected(target, level="standard", case="rnn/values/*"):
    chosen = Settings.parse(target=[target], level=level, case=[case])
    return {job.case for job in select_jobs(chosen, choose_targets(chosen))}


def assert_covers_pairs(rows):
    columns = [set(column) for column in zip(*rows, strict=True)]
    for first, second in itertools.combinations(range(len(columns)), 2):
        assert {(row[first], row[second]) for row in rows} == set(itertools.product(columns[first], columns[second]))


@pytest.mark.parametrize("target", ["eager", "compile", "export", "onnx"])
def test_the_main_targets_get_the_whole_core_matrix(target):
    assert selected(target) == CORE


@pytest.mark.parametrize("target", ["inductor", "aoti", "export-strict", "export-core", "jit-trace", "jit-script"])
def test_the_slow_targets_get_a_pairwise_cover(target):
    rows = [case.rpartition("/")[2].split("-") for case in selected(target)]
    assert [set(column) for column in zip(*rows, strict=True)] == [set(axis) for axis in CORE_AXES]
    assert_covers_pairs(rows)
    assert selected(target, "full") == CORE


@pytest.mark.parametrize(("given", "limits"), [(None, [300, 2600]), (300, [300, 300]), (5, [5, 5])])
def test_only_the_default_time_limit_grows_with_a_long_sequence(given, limits):
    cases = ["rnn/values/gru-bi-l3-f32", "rnn/options/long-t260-gru"]
    chosen = Settings.parse(target=["inductor"], case=cases, timeout=given)
    found = {job.case: job.timeout for job in select_jobs(chosen, choose_targets(chosen))}
    assert [found[case] for case in cases] == limits


def test_the_options_are_a_covering_array():
    fields = ("kind", "bidirectional", "layers", "precision", "bias", "batch_first", "batched", "given_state")
    assert_covers_pairs([[getattr(Config.parse(label), name) for name in fields] for label in COVER])


@pytest.mark.parametrize("target", ["eager", "compile", "export-core", "aoti", "onnx"])
def test_each_level_holds_the_one_below(target):
    assert selected(target, "smoke", "*") < selected(target, "standard", "*") <= selected(target, "full", "*")


def test_a_whole_id_runs_whatever_the_level():
    assert selected("aoti", "smoke", "rnn/values/relu-bi-l3-f16") == {"rnn/values/relu-bi-l3-f16"}


def test_tensors_come_from_the_id_and_the_seed_alone():
    case = catalog()["rnn/values/lstmp-bi-l2-f32"]

    def draw(**changes):
        fresh = case.but(**changes)
        torch.seed()
        return torch.cat([tensor.flatten() for tensor in (*fresh.model().parameters(), *fresh.inputs())])

    assert torch.equal(draw(), draw())
    assert not torch.equal(draw(), draw(seed=1)) and not torch.equal(draw(), draw(id="other"))
    assert len(draw().unique()) > 0.99 * len(draw())


def test_the_default_sizes_all_differ():
    sizes = [Config.length, Config.batch, Config.input_size, Config.hidden_size, Config.projection]
    assert len(set(sizes)) == len(sizes) and Config.batch not in (1, 2, 3, 4, 6)


@settings(UNHURRIED, derandomize=True)
@given(recipes().map(lambda recipe: recipe.config.but(dropout=0.0)))
def test_a_label_tells_the_whole_config(config):
    assert Config.parse(config.label).axes == config.axes


def test_every_requirement_says_what_it_asks():
    assert not [case.id for case in catalog().values() if not case.requirement.__doc__]


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert not stale, "run tox -e generate"


@seed(0)
@settings(database=None, deadline=None, max_examples=60)
@given(
    st.lists(
        st.sampled_from(["gru", "lstmp", "bi", "uni", "l2", "l0", "f32", "t9", "h0", "p99", "b²"])
        | st.text(min_size=1, max_size=8)
    )
)
def test_any_case_id_is_unknown_or_found_under_a_steady_id(words):
    with suppress(UsageError):
        case = find(f"rnn/properties/drawn-{'-'.join(words)}")
        assert case is None or find(case.id).config == case.config
