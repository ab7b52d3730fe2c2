"""The frozen cover of the grammar, and any program of it as a case."""

from dataclasses import dataclass

from conformance.harness.cases.case import Case, Tier
from conformance.harness.cases.grammar import Recipe
from conformance.harness.system.files import FIXTURES, read_text

COVER = FIXTURES / "covers" / "programs.txt"


@dataclass(frozen=True)
class Frozen:
    """A line of the cover: a label, then the slowest tier that gets it at the standard level, then `smoke`."""

    label: str
    reach: Tier = Tier.ALL
    smoke: bool = False

    def __str__(self) -> str:
        return " ".join([self.label, *[self.reach.name] * (self.reach != Tier.ALL), *["smoke"] * self.smoke])


def read_cover() -> list[Frozen]:
    lines = [line.split() for line in read_text(COVER).splitlines()]
    return [
        Frozen(label, next((Tier[w] for w in words if w.isupper()), Tier.ALL), "smoke" in words)
        for label, *words in lines
    ]


def program_case(label: str) -> Case:
    """Raises a `ValueError` for a label that names no program."""
    recipe = Recipe.parse(label)
    axes = {**recipe.row, "gradients": recipe.derivative != "none", "dynamic_length": "length" in recipe.varying}
    return Case(label, recipe.config, recipe.needs, arguments={"recipe": recipe}, own_axes=axes)
