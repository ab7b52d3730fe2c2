"""One case on one target, as it travels between processes."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

from pydantic import BaseModel

from conformance.harness.results.report import Result
from conformance.harness.results.verdicts import Stage, Verdict


class Job(BaseModel):
    case: str
    target: str
    reference: str  # how another process finds the target
    warm_up: str | None = None  # the built-in target whose warm-up serves this one
    scored: bool = True
    cost: float = 0
    unavailable: str | None = None
    unsupported: str | None = None
    record: str | None = None  # a folder in which to save the model and its calls
    controls: list[str] = []
    options: dict[str, Any] = {}
    shims: list[str] = []
    claimed: bool = False  # whether one of those shims promises a pass
    device: str = "cpu"
    seed: int = 0
    timeout: float = 300

    def result(self, verdict: Verdict, stage: Stage, message: str, seconds: float = 0) -> Result:
        return Result(
            case=self.case,
            target=self.target,
            verdict=verdict,
            stage=stage,
            message=message.encode(errors="backslashreplace").decode(),
            seconds=round(seconds, 3),
            scored=self.scored,
            seed=self.seed,
        )


def starting_order(jobs: Iterable[Job]) -> list[Job]:
    """Slow jobs first, so that no worker is left alone with one at the end.

    But two of each target lead, since xdist starts each worker with two. Workers then begin on different targets,
    and do not wait for each other's precompiled headers.
    """
    leading: dict[str, list[Job]] = {}
    rest: list[Job] = []
    for job in sorted(jobs, key=lambda job: -job.cost):
        pair = leading.setdefault(job.target, [])
        (pair if len(pair) < 2 else rest).append(job)
    return [*chain(*leading.values()), *rest]


class Reply(BaseModel):
    """A result, or the fault in the harness that kept the case from having one."""

    result: Result | None = None
    broken: str | None = None


class HarnessError(Exception):
    """The harness itself failed. No target is charged for it, and the run counts as broken."""
