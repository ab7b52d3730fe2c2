"""Two faults in one target: `tests.support.mutants.pairs:one+other`."""

from conformance.harness.system.loading import load_object
from tests.support.honest import Runtime
from tests.support.mutants import MUTANTS


def _joined(one, other):
    return one if issubclass(one, other) else other if issubclass(other, one) else type("Both", (one, other), {})


def __getattr__(name):
    if "+" not in name:
        raise AttributeError(name)
    one, other = (load_object(MUTANTS[each].reference) for each in name.split("+"))
    both = object.__new__(_joined(type(one), type(other)))
    Runtime.__init__(both, name, _joined(one.kernel, other.kernel))
    return both
