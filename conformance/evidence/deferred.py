"""Checks that wait until a case has passed."""

from collections.abc import Callable
from weakref import WeakSet

Check = Callable[[], str | None]
_witnesses: "WeakSet[DeferredChecks]" = WeakSet()


class DeferredChecks:
    def __init__(self) -> None:
        self._checks: list[Check] = []
        _witnesses.add(self)

    def evidence(self) -> str | None:
        """Why something that was built since the last call is a fallback, if anything is."""
        checks, self._checks = self._checks, []
        reasons = [check() for check in checks]
        return next(filter(None, reasons), None)


def forget_all() -> None:
    """A case that fails never asks for its evidence, which the next case in that process must not inherit."""
    for witness in _witnesses:
        witness._checks.clear()
