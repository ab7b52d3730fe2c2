"""How a running case ends early, and how it tells which stage it has reached."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from conformance.harness.core.errors import describe
from conformance.harness.core.verdicts import Stage, Verdict

if TYPE_CHECKING:
    from conformance.harness.core.compare import Array, Tolerance


class Outcome(Exception):
    """Ends a case with a verdict other than a pass."""

    def __init__(self, verdict: Verdict, stage: Stage, message: str) -> None:
        super().__init__(message)
        self.verdict, self.stage, self.message = verdict, stage, message
        self.axes: dict[str, Any] = {}  # of the program that a property drew, in place of the case's
        self.diagnosis: str | None = None


class Mismatch(Outcome):
    """`wrong` by the comparison, with the results that were wrong."""

    def __init__(self, message: str, found: list["Array"], tolerance: "Tolerance", error: float | None) -> None:
        super().__init__(Verdict.WRONG, Stage.COMPARE, message)
        self.found, self.tolerance, self.error = found, tolerance, error


class _Stages:
    """Where the one case that this process runs has got to. A listener notes it for the event of a crash."""

    def __init__(self) -> None:
        self.current = Stage.CAPTURE
        self.step = 0  # how many builds, calls and backward passes the requirement has asked for
        self.listener: Callable[[Stage], object] = lambda stage: None

    def enter(self, stage: Stage) -> None:
        self.current = stage
        self.listener(stage)


stages = _Stages()


@contextmanager
def attempt(stage: Stage) -> Iterator[None]:
    """Run the code under test: whatever it raises is its `error`. An exception anywhere else is our own fault."""
    stages.enter(stage)
    try:
        yield
    except Outcome:
        raise
    except BaseException as error:
        raise Outcome(Verdict.ERROR, stages.current, describe(error)) from error
    stages.enter(Stage.COMPARE)


@contextmanager
def in_target(stage: Stage) -> Iterator[None]:
    """As `attempt`, for a target's own code, which cannot give itself a verdict that leaves its score."""
    try:
        with attempt(stage):
            yield
    except Outcome as outcome:
        if Verdict(outcome.verdict).counts_against:
            raise
        raise Outcome(Verdict.ERROR, stages.current, f"it declined the case: {outcome.message}") from outcome


def require(condition: object, message: str) -> None:
    """The verdict is `wrong` unless the condition holds. Unlike `assert`, it may stand inside `attempt`."""
    __tracebackhide__ = True
    if not condition:
        raise Outcome(Verdict.WRONG, Stage.COMPARE, message)


def skip(reason: str) -> Outcome:
    return Outcome(Verdict.SKIPPED, Stage.CAPTURE, reason)
