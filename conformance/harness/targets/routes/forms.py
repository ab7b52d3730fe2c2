"""The form in which a target is handed its RNNs: as whole operators, or as their steps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Handed:
    """What one artifact holds, or all those of a case."""

    native: frozenset[str] = frozenset()  # its whole RNN operators
    steps: bool = False  # whether it holds an RNN's arithmetic outside those
    lacking: frozenset[str] = frozenset()  # the format's operators for layers that it has unrolled

    def __or__(self, other: "Handed") -> "Handed":
        return Handed(self.native | other.native, self.steps or other.steps, self.lacking | other.lacking)

    @classmethod
    def of(cls, native: Iterable[str], steps: bool, wanted: Iterable[str] = ()) -> "Handed":
        return cls(held := frozenset(native), steps, frozenset(wanted) - held)

    @property
    def form(self) -> Literal["native", "unrolled"] | None:
        return "native" if self.native else "unrolled" if self.steps else None


class _Handovers:
    """Those of the one case that this process runs. A listener notes them for the event of a crash."""

    def __init__(self) -> None:
        self.so_far = Handed()
        self.listener: Callable[[Handed], object] = lambda handed: None

    def note(self, handed: Handed) -> None:
        self.so_far |= handed
        self.listener(self.so_far)


handovers = _Handovers()
