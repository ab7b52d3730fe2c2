"""Telling bugs apart by what each failure was found to need.

Failures that need the same families of features, or show the same known mistake, are one bug. So is one that needs
those features and more: the rest only made up for a tolerance, or for luck in the draw. A subtle bug shows
beside features that have nothing to do with it, and is known by the size of its errors.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from conformance.harness.core.failure import Kind
from conformance.harness.report.features import families
from conformance.harness.report.report import Result

_HISTORIES = frozenset(f"history {word}" for word in ("call", "update", "edit", "other model"))
_SUBTLE, _CLOSE = 0.005, 4  # an error as a share of the values, and how many times another one it may be


@dataclass(frozen=True)
class Form:
    """What one failure needs or has, and how it shows."""

    type: frozenset[str]  # which is empty if any type will do
    rest: frozenset[str]
    kind: Kind | None
    diagnosis: str | None

    @classmethod
    def of(cls, result: Result) -> "Form":
        found = families(result.shrunk.features if result.shrunk else result.axes)
        if not (result.shrunk and result.shrunk.complete) and result.failure and result.failure.later:
            found |= _HISTORIES
        types = frozenset(name for name in found if name.startswith("type "))
        kind = result.failure.kind if result.failure else None
        diagnosis = (result.shrunk and result.shrunk.diagnosis) or result.diagnosis
        return cls(types, found - types, Kind.VALUES if kind == Kind.NONFINITE else kind, diagnosis)

    def overlaps(self, other: "Form") -> bool:
        """One of its conditions may be met in two ways, as packing and a dynamic size both change a length."""
        return len(self.rest & other.rest) > 1 and len({self.diagnosis, other.diagnosis} - {None}) < 2

    def explains(self, other: "Form") -> bool:
        if self.diagnosis and other.diagnosis:
            return self.diagnosis == other.diagnosis
        if self.rest:
            return self.rest <= other.rest
        if self.kind != other.kind and other.kind != Kind.ASSERTION:
            return False
        return self.type == other.type and (bool(self.type) or not other.rest)


@dataclass(eq=False)
class Bug:
    forms: list[Form]
    plainest: list[Result]  # those of its first form
    size: float | None  # of their errors, if those are subtle
    results: list[Result] = field(default_factory=list)


def bugs_among(results: Sequence[Result]) -> tuple[list[Bug], list[Result]]:
    """The bugs that the shrunken failures show, each with the others that it explains. And those that are left."""
    shrunk: dict[Form, list[Result]] = defaultdict(list)
    others: dict[Form, list[Result]] = defaultdict(list)
    for result in results:
        (shrunk if result.shrunk and result.shrunk.complete else others)[Form.of(result)].append(result)
    bugs: list[Bug] = []
    for form in sorted(shrunk, key=lambda f: (len(f.rest), not f.diagnosis, len(f.type), -len(shrunk[f]))):
        bug = _explaining(bugs, form, shrunk[form]) or next((b for b in bugs if b.forms[0].overlaps(form)), None)
        if not bug:
            bugs.append(bug := Bug([], shrunk[form], _subtle_size(shrunk[form])))
        bug.forms.append(form)
        bug.results += shrunk[form]
    left: list[Result] = []
    for form, own in others.items():
        (bug.results if (bug := _explaining(bugs, form, own)) else left).extend(own)
    return bugs, left


def _explaining(bugs: Sequence[Bug], form: Form, results: Sequence[Result]) -> Bug | None:
    size = _subtle_size(results)
    by_features = [bug for bug in bugs if any(own.explains(form) for own in bug.forms)]
    by_size = [bug for bug in bugs if size and bug.size and 1 / _CLOSE < size / bug.size < _CLOSE]
    return next(iter([bug for bug in by_size if bug in by_features] or by_features or by_size), None)


def _subtle_size(results: Sequence[Result]) -> float | None:
    failures = [result.failure for result in results if result.failure]
    sizes = [failure.error * failure.eps for failure in failures if failure.error and failure.eps]
    return median(sizes) if sizes and median(sizes) < _SUBTLE else None
