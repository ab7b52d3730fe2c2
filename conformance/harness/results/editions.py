"""Which edition of the suite brought each case. `fixtures/editions/N.txt` lists the ids that edition N added."""

from functools import cache

from conformance.harness.files import FIXTURES, read_text

CURRENT = 2
# Any config after this prefix is a case, so that whatever `fuzz` finds has an id that `run` accepts.
DRAWN = "rnn/properties/drawn-"
PROGRAMS = "rnn/programs/"  # likewise, any program of the grammar


@cache
def _listed() -> dict[str, int]:
    return {case: int(file.stem) for file in (FIXTURES / "editions").glob("*.txt") for case in read_text(file).split()}


def is_drawn(case_id: str) -> bool:
    """Whether the id may name a case that the catalogue does not list."""
    return case_id.startswith((DRAWN, PROGRAMS))


def edition_of(case_id: str) -> int:
    return 1 if case_id.startswith(DRAWN) else _listed().get(case_id, CURRENT)
