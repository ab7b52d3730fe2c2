"""The grammar's rarer values: the RNN's edge, a long memory, and recurrences that are written by hand."""

import inspect

import pytest

from conformance import compile_target
from conformance.harness.cases.axes import SPELLING
from conformance.harness.cases.catalog import catalog
from conformance.harness.cases.codegen import model_class
from conformance.harness.cases.cover import read_cover
from conformance.harness.cases.grammar import AXES, BY_HAND
from conformance.harness.cases.recipe import Recipe
from conformance.harness.cases.strategies import recipes, sample
from conformance.harness.core.needs import Need
from conformance.harness.targets.routes.base import Eager
from conformance.rnn.test_programs import LISTS
from tests.support.here import jobs, result_here
from tests.support.honest import Runtime
from tools.cover_features import FAMILIES, extended

KERNEL = "examples.numpy_kernel:target"
LOOPS = [case for name, case in catalog().items() if name.startswith("rnn/recurrences/")]
MEMORY = [f"rnn/programs/{line.label}" for line in read_cover("memory")]

leaves_it_to_pytorch = Eager("hands-back").declare(runs_on_torch=False)
interprets = compile_target("interprets", lambda graph, inputs: graph, runs_on_torch=True)
spells_out_its_needs = Runtime("older").declare(expresses=Need.DYNAMIC | Need.STRIDES | Need.PYTHON)


def a_loop(recurrence):
    return next(
        c.id
        for c in LOOPS
        if (c.axes["requirement"], c.axes["recurrence"]) == ("values", recurrence)
        and c.config.length < 9
        and c.axes["size"] != "wide"
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_a_list_lacks_nothing(name):
    """If it does, run python -m tools.cover_features."""
    assert extended(read_cover(name), FAMILIES[name]) == read_cover(name)


def test_every_value_of_the_grammar_is_scored():
    rows = [Recipe.parse(line.label).row for name in (*LISTS, "recurrences") for line in read_cover(name)]
    assert not [(name, value) for name in AXES for value in AXES[name] if all(row[name] != value for row in rows)]


@pytest.mark.parametrize("requirement", ["values", "gradients", "dynamic", "training"])
def test_each_recurrence_and_spelling_is_asked_for(requirement):
    for name in ("recurrence", *SPELLING):
        found = {case.axes[name] for case in LOOPS if case.axes["requirement"] == requirement}
        assert found == set(BY_HAND if name == "recurrence" else AXES[name])


def test_drawn_programs_hold_the_rarer_values():
    drawn = sample(recipes(), 60, 0)
    assert 3 <= sum(recipe.by_hand for recipe in drawn) <= 30 and any(recipe.reads for recipe in drawn)


def test_a_loops_source_can_be_read():
    model = model_class(Recipe.parse("gru-uni-l1-f32-cell-minimal-reversed"))()
    assert "for t in reversed(range(x.shape[0])):" in inspect.getsource(model.rnn.steps)


def test_a_kernel_gets_the_loops_over_a_cell_and_no_others():
    given = jobs("rnn/recurrences/values-*", KERNEL)
    assert {job.axes["recurrence"] for job in given} == {"stepped", "attention", "masked"}
    assert result_here(a_loop("attention"), KERNEL).verdict == "pass"


def test_no_other_target_can_declare_those_away():
    given = jobs("rnn/recurrences/values-*", f"{__name__}:spells_out_its_needs")
    assert {job.axes["recurrence"] for job in given} == set(BY_HAND)


@pytest.mark.parametrize("recurrence", BY_HAND)
def test_a_loop_that_is_left_to_pytorch_is_a_fallback(recurrence):
    assert result_here(a_loop(recurrence), f"{__name__}:leaves_it_to_pytorch").verdict == "fallback"


def test_a_graph_without_an_rnn_operator_counts_as_captured(judge):
    assert judge(a_loop("minimal"), f"{__name__}:interprets").verdict == "pass"


@pytest.mark.parametrize(
    "target",
    [
        "tests.support.honest_kernels:unfused",
        *(
            pytest.param(f"tests.support.honest_kernels:{name}", marks=pytest.mark.long)
            for name in ("approximating", "reordering", "bfloat16_operands", "tf32_operands")
        ),
    ],
)
def test_honest_rounding_has_room_in_a_long_memory(target):
    results = [result_here(case, target) for case in MEMORY]
    assert not [(r.case, r.message, r.error) for r in results if r.verdict != "pass" or r.error > 0.75 * r.limit]
