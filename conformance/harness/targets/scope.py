"""The programs that a search may draw for a target."""

from typing import TypedDict

from conformance.harness.cases.grammar import AXES
from conformance.harness.core.adapter import DTYPE_NAMES, Target
from conformance.harness.core.needs import Need, Tier

# An unrolled step costs a tracer a twentieth of a second, and the C++ compiler about a whole one.
_MOST_STEPS = {Tier.ALL: 1200, Tier.MAIN: 150, Tier.VARIANT: 150, Tier.NATIVE: 18}


class Scope(TypedDict):
    """Where a search draws from, as the arguments of `recipes`."""

    route: Need
    dtype: list[str]
    most_steps: int


def scope_of(target: Target) -> Scope:
    """All that it can express and has not declared unsupported."""
    dtypes = [name for name in AXES["dtype"] if not target.unsupported(DTYPE_NAMES[name], Need.NOTHING)]
    dtypes = dtypes or list(AXES["dtype"])
    needs = [need for need in target.expresses if not target.unsupported(DTYPE_NAMES[dtypes[0]], need)]
    route = Need(sum(need.value for need in needs)) | Need.PYTHON
    return Scope(route=route, dtype=dtypes, most_steps=_MOST_STEPS[target.tier])
