"""Hypothesis strategies for the grammar. They shrink towards one call of one small layer with default options."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from random import Random
from typing import Any

from hypothesis import HealthCheck, Phase, given, reject, seed, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from conformance.harness.cases.axes import ACTIONS, SPELLING
from conformance.harness.cases.config import SIZE_FIELDS
from conformance.harness.cases.grammar import AXES, CALLS, needs_of, objection
from conformance.harness.cases.recipe import Recipe
from conformance.harness.core.needs import Need

UNHURRIED = settings(database=None, deadline=None, derandomize=False, suppress_health_check=list(HealthCheck))
# Sizes and scripts are drawn freely too, and not only from their named classes.
_CHOICES = {**AXES, "size": ("custom", *AXES["size"]), "script": (*AXES["script"], "custom")}
_LONGEST_SCRIPT, _SURPLUS = 10, 4
# Each of these leaves few values to the other axes. So it is drawn early, and is plain unless it wins so many tosses.
_NARROWING = {"recurrence": 2, "autocast": 3}


@st.composite
def recipes(
    draw: st.DrawFn,
    route: Need = ~Need.NOTHING,
    longest: int = 12,
    widest: int = 70,
    most_steps: float = math.inf,
    **limited: Sequence[Any],
) -> Recipe:
    """Any program that `route` can express. An axis that is named takes only the values that are given for it."""
    row: dict[str, Any] = {}
    for name in sorted(AXES, key=lambda name: (name not in limited, name not in _NARROWING)):
        options = limited.get(name, _CHOICES[name])
        options = [value for value in options if _may_be_drawn({**row, name: value}, route)]
        if not options:
            reject()
        # Half of the draws are plain, or nearly every program would hold some feature that ends it early.
        tosses = 0 if name in ("type", "direction", *SPELLING) else _NARROWING.get(name, 1)
        free = len(options) > 1 and all(draw(st.booleans()) for _ in range(tosses))
        row[name] = draw(st.sampled_from(options[name in _NARROWING :])) if free else options[0]
    sizes = draw(_sizes(row["type"], longest, widest)) if row["size"] == "custom" else {}
    actions = None
    if row["script"] == "custom":
        actions = "l" + "".join(draw(st.lists(st.sampled_from(ACTIONS), min_size=1, max_size=_LONGEST_SCRIPT)))
    recipe = Recipe.of(row, actions, **sizes)
    return reject() if objection(recipe.row) or recipe.steps > most_steps else recipe


def _may_be_drawn(row: dict[str, Any], route: Need) -> bool:
    """Over a few steps, a long memory shows no more than the rounding of a gate that is nearly 1."""
    brief_memory = row.get("weights") == "retentive" and row.get("size", "long") != "long"
    return not brief_memory and needs_of(row) in route and not objection(row)


@st.composite
def _sizes(draw: st.DrawFn, kind: str, longest: int, widest: int) -> dict[str, int]:
    hidden_size = draw(st.integers(2 if kind == "lstmp" else 1, widest))
    return {
        "length": draw(st.integers(1, longest)),
        "batch": draw(st.integers(1, widest)),
        # Weights scale with the hidden size alone, so a far wider input would only measure amplified rounding.
        "input_size": draw(st.integers(1, min(widest, 4 * hidden_size))),
        "hidden_size": hidden_size,
        **({"projection": draw(st.integers(1, hidden_size - 1))} if kind == "lstmp" else {}),
    }


def sample(strategy: st.SearchStrategy[Recipe], count: int, entropy: int) -> list[Recipe]:
    """So many different programs, or all that it has. The draws at a search's start are alike, so it takes many."""
    found: dict[str, Recipe] = {}

    @seed(entropy)
    @settings(UNHURRIED, max_examples=_SURPLUS * count + 20, phases=[Phase.generate])
    @given(strategy)
    def collect(recipe: Recipe) -> None:
        found[recipe.label] = recipe

    with unrecorded():
        collect()
    return Random(entropy).sample(list(found.values()), min(count, len(found)))


@contextmanager
def unrecorded() -> Iterator[None]:
    """Hypothesis would leave a folder in the user's."""
    with tempfile.TemporaryDirectory() as storage:
        set_hypothesis_home_dir(storage)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)


def simpler(recipe: Recipe) -> Iterator[Recipe]:
    """Each program that is one step plainer. Hypothesis can shrink only what it is drawing."""
    row = recipe.row
    sizes = {name: getattr(recipe.config, name) for name in SIZE_FIELDS} if row["size"] == "custom" else {}
    for name, values in AXES.items():
        if row[name] != values[0] and not objection(plainer := {**row, name: values[0]}):
            yield Recipe.of(plainer, None if name == "script" else recipe.actions, **({} if name == "size" else sizes))
    for place in range(len(recipe.actions)):
        if set(actions := recipe.actions[:place] + recipe.actions[place + 1 :]) & set(CALLS):
            yield replace(recipe, actions=actions)
