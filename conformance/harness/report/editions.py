"""Which edition of the suite brought each case, and in which profile.

`fixtures/editions/N.txt` has a line for each case that edition N added: its id, and if it is scored, its profile and
its requirement.
"""

from functools import cache
from typing import NamedTuple

from conformance.harness.system.files import FIXTURES, read_text

CURRENT = 3
FOLDER = FIXTURES / "editions"
# Any config after this prefix is a case, so that whatever `fuzz` finds has an id that `run` accepts.
DRAWN = "rnn/properties/drawn-"
PROGRAMS = "rnn/programs/"  # likewise, any program of the grammar
MODELS = "model/"  # and the cases of a user's own model


class Listed(NamedTuple):
    edition: int
    profile: str | None = None
    requirement: str | None = None


@cache
def listed() -> dict[str, Listed]:
    lines = [(int(file.stem), line.split()) for file in FOLDER.glob("*.txt") for line in read_text(file).splitlines()]
    return {case: Listed(edition, *rest) for edition, (case, *rest) in lines}


def is_drawn(case_id: str) -> bool:
    """Whether the id may name a case that the catalogue does not list."""
    return case_id.startswith((DRAWN, PROGRAMS, MODELS))


def edition_of(case_id: str) -> int:
    return 1 if case_id.startswith((DRAWN, MODELS)) else listed().get(case_id, Listed(CURRENT)).edition


def profile_of(case_id: str) -> str | None:
    return listed().get(case_id, Listed(CURRENT)).profile
