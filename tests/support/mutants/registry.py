"""Each fault is registered with the cases that are meant to catch it, and with whether the smoke level must."""

from dataclasses import dataclass

from tests.support.honest import Kernel, Runtime


@dataclass(frozen=True)
class Mutant:
    reference: str
    family: str
    fault: str
    caught_by: str
    structural: bool


MUTANTS = {}


def mutant(family, caught_by, structural=False):
    def register(fault):
        name = fault.__name__
        MUTANTS[name] = Mutant(f"{fault.__module__}:{name}", family, fault.__doc__, caught_by, structural)
        return Runtime(name, fault) if issubclass(fault, Kernel) else fault(name)

    return register


def structural(family, caught_by="rnn/values/*-l2-f32"):
    return mutant(family, caught_by, structural=True)
