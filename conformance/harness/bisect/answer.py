"""bisect.json: the record of a bisection."""

from datetime import date
from typing import Literal

from pydantic import BaseModel

from conformance import __version__
from conformance.harness.bisect.question import Question
from conformance.harness.core.verdicts import Verdict


class Sighting(BaseModel):
    """One case on one build."""

    build: str
    verdict: Verdict
    message: str
    commit: str | None
    again: list[Verdict]  # when the boundary was probed again
    notes: list[str]

    @property
    def wavers(self) -> bool:
        return any(verdict != self.verdict for verdict in self.again)


class Change(BaseModel):
    case: str
    last_old: str
    first_new: str
    untested: list[str]  # the builds between those two
    missing_days: list[date]  # the days between them that have no nightly
    flaky: bool
    old: Sighting
    new: Sighting
    between: list[Sighting]  # why each untested build is on neither side
    compare: str | None


class Answer(BaseModel):
    """`last_old`, `first_new` and `untested` are those of the earliest change."""

    format: Literal[1] = 1
    version: str = __version__
    last_old: str
    first_new: str
    untested: list[str]
    flaky: bool
    question: Question
    source: str
    builds: list[str]
    probed: list[str]
    changes: list[Change]
    unchanged: list[str]
    skipped_at_an_end: list[str]
