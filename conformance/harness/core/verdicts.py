"""Verdicts, stages, levels and scores."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction


class _Word(StrEnum):
    """A word that people type, and so is read in any letter case."""

    @classmethod
    def _missing_(cls, value: object) -> "_Word | None":
        return next((member for member in cls if member == str(value).strip().lower()), None)


class Verdict(_Word):
    PASS = "pass"
    WRONG = "wrong"
    FALLBACK = "fallback"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    BLOCKED = "blocked"
    SKIPPED = "skipped"

    @property
    def counts_against(self) -> bool:
        return self not in (Verdict.PASS, Verdict.BLOCKED, Verdict.SKIPPED)

    @property
    def severity(self) -> int:
        """Higher is worse. A silent wrong answer is the worst."""
        return ("pass", "skipped", "blocked", "fallback", "error", "timeout", "crash", "wrong").index(self)


class Stage(_Word):
    CAPTURE = "capture"
    EXPORT = "export"
    VALIDATE = "validate"
    LOWER = "lower"
    RUN = "run"
    COMPARE = "compare"


class Level(_Word):
    SMOKE = "smoke"
    STANDARD = "standard"
    FULL = "full"

    @property
    def rank(self) -> int:
        return list(Level).index(self)


def percent(share: Fraction) -> str:
    """To one decimal, rounded down so that only a clean sheet reads 100%."""
    return f"{int(1000 * share) / 10:g}%"


@dataclass(frozen=True)
class Score:
    """Passes among the verdicts that count. Blocked and skipped cases stand apart."""

    passed: int
    counted: int
    blocked: int
    skipped: int

    @classmethod
    def of(cls, verdicts: Iterable[Verdict]) -> "Score":
        tally = Counter(verdicts)
        against = sum(count for verdict, count in tally.items() if verdict.counts_against)
        return cls(tally[Verdict.PASS], tally[Verdict.PASS] + against, tally[Verdict.BLOCKED], tally[Verdict.SKIPPED])

    @property
    def conclusive(self) -> bool:
        """Whether as many cases reached the target as were blocked."""
        return self.counted >= max(self.blocked, 1)

    @property
    def percent(self) -> str:
        if self.conclusive:
            return percent(Fraction(self.passed, self.counted))
        return "inconclusive" if self.counted else "n/a"

    @property
    def fraction(self) -> str:
        if self.counted:
            return f"{self.passed}/{self.counted}"
        return "blocked" if self.blocked else "skipped" if self.skipped else "-"
