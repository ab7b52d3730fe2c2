"""Generated programs: a frozen cover of the grammar, in which any three features meet, and lists for rarer ones."""

from conformance.harness.cases.cover import frozen_cases
from conformance.harness.targets.programs import play
from conformance.kit import cases

# In a profile, each list counts as a requirement of its own.
LISTS = ("programs", "edges", "updates", "memory", "sizes")


@cases(case.but(own_axes={**case.own_axes, "requirement": name}) for name in LISTS for case in frozen_cases(name))
def test_programs(case, target, recipe):
    """Whatever surrounds an RNN and however it is used, every result and gradient is what the equations imply."""
    play(case, target, recipe, keeps_inputs=True)
