"""Generated programs: a frozen cover of the grammar, in which any three features meet."""

from conformance.harness.kit import cases
from conformance.harness.spec.frozen import program_case, read_cover
from conformance.harness.targets.scripts import play


@cases(program_case(line.label).but(reach=line.reach, smoke=line.smoke) for line in read_cover())
def test_programs(case, target, recipe):
    """Whatever surrounds an RNN and however it is used, every result and gradient is what the equations imply."""
    play(case, target, recipe)
