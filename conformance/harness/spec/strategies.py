"""Hypothesis strategies for the grammar. They shrink towards one call of one small layer with default options."""

from collections.abc import Sequence
from typing import Any

from hypothesis import HealthCheck, reject, settings
from hypothesis import strategies as st

from conformance.harness.spec.case import Need
from conformance.harness.spec.grammar import ACTIONS, AXES, Recipe, needs_of, objection

UNHURRIED = settings(database=None, deadline=None, derandomize=False, suppress_health_check=list(HealthCheck))
# Sizes and scripts are drawn freely too, and not only from their named classes.
_CHOICES = {**AXES, "size": ("custom", *AXES["size"]), "script": (*AXES["script"], "custom")}
_LONGEST_SCRIPT = 10


@st.composite
def recipes(
    draw: st.DrawFn, route: Need = ~Need.NOTHING, longest: int = 12, widest: int = 70, **limited: Sequence[Any]
) -> Recipe:
    """Any program that `route` can express. An axis that is named takes only the values that are given for it."""
    row: dict[str, Any] = {}
    for name in sorted(AXES, key=lambda name: name not in limited):
        options = limited.get(name, _CHOICES[name])
        options = [
            value for value in options if needs_of(more := {**row, name: value}) in route and not objection(more)
        ]
        if not options:
            reject()
        # Half of the draws are plain, or nearly every program would hold some feature that ends it early.
        row[name] = draw(st.sampled_from(options)) if len(options) > 1 and draw(st.booleans()) else options[0]
    sizes = draw(_sizes(row["type"], longest, widest)) if row["size"] == "custom" else {}
    actions = None
    if row["script"] == "custom":
        actions = "l" + "".join(draw(st.lists(st.sampled_from(ACTIONS), min_size=1, max_size=_LONGEST_SCRIPT)))
    recipe = Recipe.of(row, actions, **sizes)
    return reject() if objection(recipe.row) else recipe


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
