"""The record that describes a fix."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from conformance.harness.report.globs import matches


def _accept_one_string(record: object, *fields: str) -> None:
    for name in fields:
        if isinstance(getattr(record, name), str):
            object.__setattr__(record, name, (getattr(record, name),))


@dataclass(frozen=True)
class Claim:
    """Cases that pass on these targets once the shim is on. Both are globs."""

    cases: Sequence[str]
    targets: Sequence[str]

    def __post_init__(self) -> None:
        _accept_one_string(self, "cases", "targets")

    def covers(self, case: str, target: str) -> bool:
        return matches(target, *self.targets) and matches(case, *self.cases)


@dataclass(frozen=True, eq=False)
class Shim:
    """A reversible fix.

    `patch` returns a context manager, inside which the fix is on. It is left and entered again around each use of
    the oracle, so it should be cheap and put the same objects in place every time.
    """

    name: str
    fault: str
    patch: Callable[[], AbstractContextManager[object]]
    claims: Sequence[Claim]
    needs: Sequence[str] = ()
    #: A quick look at whether this torch, without shims, has the fault.
    has_fault: Callable[[], bool] = lambda: True

    def __post_init__(self) -> None:
        _accept_one_string(self, "needs")

    def covers(self, case: str, target: str) -> bool:
        return any(claim.covers(case, target) for claim in self.claims)
