"""Which edition of the suite brought each case. `fixtures/editions/N.txt` lists the ids that edition N added."""

from functools import cache

from conformance.harness.files import FIXTURES, read_text

CURRENT = 2
_DRAWN = "rnn/properties/drawn-"


@cache
def _listed() -> dict[str, int]:
    return {case: int(file.stem) for file in (FIXTURES / "editions").glob("*.txt") for case in read_text(file).split()}


def edition_of(case_id: str) -> int:
    return 1 if case_id.startswith(_DRAWN) else _listed().get(case_id, CURRENT)
