"""How a case fails: the record, when two are the same, and the exception that ends a case with one."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from conformance.harness.core.errors import describe, root_cause
from conformance.harness.core.verdicts import Stage, Verdict

if TYPE_CHECKING:
    from conformance.harness.core.compare import WrongValues
    from conformance.harness.core.location import Location
    from conformance.harness.core.trace import Check

# Numbers, addresses, paths, and the names that an exporter gave to nodes.
_INCIDENTAL = {
    "NODE": re.compile(r"""\bnode_\w+|(?<=["'])(?:node|(?:/[\w.]+)*/[A-Z]\w*)(?=["'])"""),
    "FILE": re.compile(r"""(?<![\w/])(?:\w:)?[/\\][^\s'"]+[/\\][^\s'"]+"""),
    "N": re.compile(r"0x[0-9a-f]+|(?<![^\W_])(?<!\.)-?\d[\d.e+]*(?:x\d+)*"),
}


class Kind(StrEnum):
    VALUES = "values"
    NONFINITE = "nonfinite"  # NaN or infinity is in other places
    SHAPE = "shape"
    DTYPE = "dtype"
    STRUCTURE = "structure"
    ACCEPTED = "accepted"  # an input that eager PyTorch rejects
    MEMORY = "memory"  # a write to an input, or results that share memory
    ASSERTION = "assertion"  # any other demand of a requirement
    RAISED = "raised"
    DECLARED = "declared"  # the target has declared that it does not support the case
    FALLBACK = "fallback"
    CRASH = "crash"
    TIMEOUT = "timeout"
    SKIPPED = "skipped"

    @property
    def verdict(self) -> Verdict:
        if self in (Kind.RAISED, Kind.DECLARED):
            return Verdict.ERROR
        return Verdict(self.value) if self.value in list(Verdict) else Verdict.WRONG


@dataclass(frozen=True)
class Failure:
    """Why a case did not pass. Code goes by its fields, and only people read its message."""

    kind: Kind
    stage: Stage
    text: str
    context: str = ""  # which call it was
    step: int = 0  # how many builds, calls and backward passes the case had asked for
    later: bool = False  # whether the target had been through an earlier call
    tensor: str | None = None
    gradient: bool = False  # whether that tensor is one
    place: list[int] | None = None  # of its worst element
    error: float | None = None  # in eps
    limit: int | None = None
    eps: float | None = None
    exception: str | None = None  # the type of its root cause
    operators: list[str] = field(default_factory=list)  # those that PyTorch ran in the target's place

    def __post_init__(self) -> None:
        vars(self)["text"] = self.text.encode(errors="backslashreplace").decode()  # which JSON can then hold

    @property
    def verdict(self) -> Verdict:
        return self.kind.verdict

    @property
    def message(self) -> str:
        return f"{self.context}: {self.text}" if self.context else self.text

    @property
    def unimplemented(self) -> bool:
        """Python's exception for that, or ONNX Runtime's."""
        return self.exception in ("NotImplementedError", "NotImplemented")


def same_failure(
    one: Failure, other: Failure, on_two_targets: "tuple[WrongValues | None, WrongValues | None] | None" = None
) -> bool:
    """Whether one target has failed twice in the same way, on any cases and in any processes.

    Or else two targets have, on one case: `on_two_targets` then holds the wrong results of each, if it has any. They
    must fail at the same point and with the same results, but each may put its exception in its own words.
    """
    if (one.kind, one.gradient) != (other.kind, other.gradient):
        return False
    if on_two_targets is None:
        if one.kind == Kind.CRASH:  # here a number tells how the process ended
            return one.text.partition("\n")[0] == other.text.partition("\n")[0]
        by_fields = one.tensor is not None or one.kind in (Kind.TIMEOUT, Kind.ACCEPTED, Kind.MEMORY)
        return by_fields or without_details(one.text) == without_details(other.text)
    if (one.stage, one.step) != (other.stage, other.step):
        return False
    ours, theirs = on_two_targets
    if ours and theirs:
        return ours.explained_by(theirs, other.error)
    return one.kind in (Kind.RAISED, Kind.CRASH) or (one.message == other.message and ours is theirs)


def without_details(text: str) -> str:
    """Its first line, without what changes from one case or run to the next."""
    line = text.partition("\n")[0]
    for word, pattern in _INCIDENTAL.items():
        line = pattern.sub(word, line)
    return line


class Outcome(Exception):
    """Ends a case with a verdict other than a pass."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = replace(failure, step=stages.step, later=stages.later)
        self.axes: dict[str, Any] = {}  # of the program that a property drew, in place of the case's
        self.program: str | None = None  # the label of that program
        self.traits: dict[str, Any] = {}  # what the case was seen to do, as a program's features
        self.diagnosis: str | None = None

    @property
    def verdict(self) -> Verdict:
        return self.failure.verdict


class Mismatch(Outcome):
    """`wrong` by the comparison, with the results that were wrong."""

    def __init__(self, failure: Failure, values: "WrongValues") -> None:
        super().__init__(failure)
        self.values = values
        self.check: Check | None = None
        self.fresh = False  # whether they are the last call's, and had not been found right before
        self.source: Any = None  # the loaded artifact that gave them, if they are a call's
        self.location: Location | None = None  # where the target itself could tell


class _Stages:
    """Where the one case that this process runs has got to. A listener notes it for the event of a crash."""

    def __init__(self) -> None:
        self.current, self.step, self.later = Stage.CAPTURE, 0, False
        self.listener: Callable[[Stage], object] = lambda stage: None

    def enter(self, stage: Stage) -> None:
        self.current = stage
        self.listener(stage)


stages = _Stages()


def failed(kind: Kind, stage: Stage, text: str, **facts: Any) -> Outcome:
    return Outcome(Failure(kind, stage, text, **facts))


@contextmanager
def attempt(stage: Stage) -> Iterator[None]:
    """Run the code under test: whatever it raises is its `error`. An exception anywhere else is our own fault."""
    stages.enter(stage)
    try:
        yield
    except Outcome:
        raise
    except BaseException as error:
        raise failed(
            Kind.RAISED, stages.current, describe(error), exception=type(root_cause(error)).__name__
        ) from error
    stages.enter(Stage.COMPARE)


@contextmanager
def in_target(stage: Stage) -> Iterator[None]:
    """As `attempt`, for a target's own code, which cannot give itself a verdict that leaves its score."""
    try:
        with attempt(stage):
            yield
    except Outcome as outcome:
        if outcome.verdict.counts_against:
            raise
        raise failed(Kind.RAISED, stages.current, f"it declined the case: {outcome}") from outcome


def require(condition: object, message: str, kind: Kind = Kind.ASSERTION) -> None:
    """The verdict is `wrong` unless the condition holds. Unlike `assert`, it may stand inside `attempt`."""
    __tracebackhide__ = True
    if not condition:
        raise failed(kind, Stage.COMPARE, message)


def skip(reason: str) -> Outcome:
    return failed(Kind.SKIPPED, Stage.CAPTURE, reason)


def left_to_pytorch(operators: list[str]) -> Outcome:
    return failed(Kind.FALLBACK, Stage.RUN, f"PyTorch still ran {', '.join(operators)}", operators=operators)
