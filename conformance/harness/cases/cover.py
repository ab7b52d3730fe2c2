"""The frozen covers of the grammar, and any program of it as a case."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from conformance.harness.cases.axes import SPELLING
from conformance.harness.cases.case import Case
from conformance.harness.cases.recipe import Recipe
from conformance.harness.core.needs import Tier
from conformance.harness.system.files import FIXTURES, read_text

COVERS = FIXTURES / "covers"


@dataclass(frozen=True)
class Frozen:
    """A line of the cover: a label, then the slowest tier that gets it at the standard level, then `smoke`."""

    label: str
    reach: Tier = Tier.ALL
    smoke: bool = False

    def __str__(self) -> str:
        line = self.label if self.reach == Tier.ALL else f"{self.label} {self.reach.name}"
        return f"{line} smoke" if self.smoke else line


def read_cover(name: str = "programs") -> list[Frozen]:
    lines = [line.split() for line in read_text(COVERS / f"{name}.txt").splitlines()]
    return [
        Frozen(label, next((Tier[w] for w in words if w.isupper()), Tier.ALL), "smoke" in words)
        for label, *words in lines
    ]


def program_case(label: str) -> Case:
    """Raises a `ValueError` for a label that names no program."""
    recipe = Recipe.parse(label)
    axes = {**recipe.row, "gradients": recipe.derivative != "none", "dynamic_length": False}
    # One is the length of an RNN operator's input, and the other the number of turns of a loop in Python.
    axes["dynamic_loop" if recipe.by_hand else "dynamic_length"] = "length" in recipe.varying
    axes |= {} if recipe.by_hand else dict.fromkeys(SPELLING)
    return Case(label, recipe.config, recipe.needs, arguments={"recipe": recipe}, own_axes=axes)


def frozen_cases(name: str) -> Iterator[Case]:
    """Those of fixtures/covers/NAME.txt."""
    return (program_case(line.label).but(reach=line.reach, smoke=line.smoke) for line in read_cover(name))


def as_programs(*groups: Iterable[Case], **axes: Any) -> Iterator[Case]:
    """Hand-listed cases, each with the recipe that has its config and these values. A failure then shows its source."""
    for case in chain(*groups):
        recipe = Recipe(case.config, "given" if case.config.given_state else "absent", **axes)
        yield case.but(arguments={"recipe": recipe})
