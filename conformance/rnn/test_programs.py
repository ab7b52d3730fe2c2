"""Generated programs: a frozen cover of the grammar, in which any three features meet."""

from conformance.harness.cases.cover import program_case, read_cover
from conformance.harness.targets.programs import play
from conformance.kit import cases


@cases(program_case(line.label).but(reach=line.reach, smoke=line.smoke) for line in read_cover())
def test_programs(case, target, recipe):
    """Whatever surrounds an RNN and however it is used, every result and gradient is what the equations imply."""
    play(case, target, recipe, keeps_inputs=True)
