"""How a running case ends early, and how it tells which stage it has reached."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from conformance.harness.errors import DiskFull, describe, says_disk_is_full
from conformance.harness.results.verdicts import Stage, Verdict


class Outcome(Exception):
    """Ends a case with a verdict other than a pass."""

    def __init__(self, verdict: Verdict, stage: Stage, message: str) -> None:
        super().__init__(message)
        self.verdict, self.stage, self.message = verdict, stage, message


class _Stages:
    """The stage of the one case that this process runs. A listener notes it for the event of a crash."""

    def __init__(self) -> None:
        self.current = Stage.CAPTURE
        self.listener: Callable[[Stage], object] = lambda stage: None

    def enter(self, stage: Stage) -> None:
        self.current = stage
        self.listener(stage)


stages = _Stages()


@contextmanager
def attempt(stage: Stage) -> Iterator[None]:
    """Run the target's code: whatever it raises is its `error`. An exception anywhere else is our own fault."""
    stages.enter(stage)
    try:
        yield
    except (Outcome, KeyboardInterrupt):
        raise
    except BaseException as error:
        if says_disk_is_full(f"{error} {describe(error)}"):
            raise DiskFull from error
        raise Outcome(Verdict.ERROR, stages.current, describe(error)) from error
    stages.enter(Stage.COMPARE)


def require(condition: object, message: str) -> None:
    """The suite's `assert`: the verdict is `wrong` unless the condition holds."""
    __tracebackhide__ = True
    if not condition:
        raise Outcome(Verdict.WRONG, Stage.COMPARE, message)


def skip(reason: str) -> Outcome:
    return Outcome(Verdict.SKIPPED, Stage.CAPTURE, reason)
