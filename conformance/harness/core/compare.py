"""The one comparison of results: shape and dtype, then values under the tolerance rule of docs/scoring.md."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from conformance.harness.core.failure import Kind

EPS = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# A target may also declare 8-bit integers. That is no dtype of any result, and its eps is one step of their range.
PRECISIONS = {**EPS, "int8": 1 / 127}
# The limits, in units of the dtype's eps, for (outputs, gradients).
LIMITS = {"float64": (32, 64), "float32": (32, 64), "float16": (4, 12), "bfloat16": (4, 12), "int8": (16, 48)}
# A small tensor can be near zero by cancellation, while its rounding errors come from terms of ordinary size.
FLOOR = 1 / 8
# One element may be off by this many times the limit of the whole tensor.
ELEMENT_FACTOR = 4
# Runtimes approximate a sigmoid to an absolute error. From float32 up, small values may keep this much of the floor.
_SLACK = 128
# The limits of float16 have room for the rounding of this many terms in a float16 accumulator.
_FLOAT16_TERMS = 32
_FAULTS_SHOWN, _SOUND_SHOWN = 4, 3


class OwnScale(NamedTuple):
    """A further bound, on the values under a magnitude: the usual limit on their own scale, kept between two shares."""

    below: float
    least: float
    most: float

    def share(self, scale: float, tolerance: "Tolerance") -> float:
        slack = min(max(FLOOR / scale, 1), _SLACK) if tolerance.eps <= EPS["float32"] else 1
        return max(self.least, min(self.most, tolerance.limit * tolerance.eps * slack))


@dataclass(frozen=True)
class Array:
    """Values, with the name of the dtype that they came in or must come in. NumPy cannot hold every such dtype."""

    values: np.ndarray
    dtype: str
    growth: int = 1  # of a true value's limit, where that value is a long sum
    own_scales: Sequence[OwnScale] = ()  # of a true value that may be of any size, as a user's model's is


@dataclass(frozen=True)
class Tolerance:
    eps: float
    limit: int

    @classmethod
    def of(cls, *dtypes: str, gradients: bool = False) -> "Tolerance":
        """That of the coarsest of these dtypes."""
        coarsest = max(dtypes, key=PRECISIONS.__getitem__)
        return cls(PRECISIONS[coarsest], LIMITS[coarsest][gradients])

    def accumulated(self, dtype: str, accumulator: str, terms: int) -> int:
        """The growth of a sum's limit for a declared accumulator. Only the limits of float16 have any."""
        rounds = dtype == accumulator == "float16" and self.eps == EPS[dtype]
        return int(np.ceil(np.sqrt(terms / _FLOAT16_TERMS))) if rounds else 1


class Fault(NamedTuple):
    kind: Kind
    text: str  # it completes a sentence about the array
    place: list[int] | None = None


@dataclass
class Comparison:
    #: By the name of each array that is wrong.
    faults: list[tuple[str, Fault]] = field(default_factory=list)
    #: The largest error, in eps and over its array's growth. None if no finite values were compared.
    error: float | None = None
    #: The names of the arrays whose values are right.
    sound: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{name} {fault.text}" for name, fault in self.faults[:_FAULTS_SHOWN]]
        return "\n".join(
            lines + [f"{name} is within its limit" for name in self.sound if len(self.sound) <= _SOUND_SHOWN]
        )


@dataclass(frozen=True)
class WrongValues:
    """Results that failed a comparison, with the limits that the true ones had."""

    arrays: Sequence[Array]
    tolerance: Tolerance

    @classmethod
    def of(cls, found: Sequence[Array], wanted: Sequence[Array], tolerance: Tolerance) -> "WrongValues":
        pairs = zip(found, wanted, strict=True)
        return cls([replace(true, values=got.values, dtype=got.dtype) for got, true in pairs], tolerance)

    def explained_by(self, other: "WrongValues", its_error: float | None) -> bool:
        """Whether the other results are wrong by our limit too, and differ from ours only as two roundings do."""
        if its_error is not None and its_error * other.tolerance.eps <= self.tolerance.limit * self.tolerance.eps:
            return False  # a declared precision forgives that error, which then explains nothing
        if len(self.arrays) != len(other.arrays):
            return False
        return agree(self.arrays, WrongValues.of(other.arrays, self.arrays, self.tolerance).arrays, self.tolerance, 2)


def agree(found: Sequence[Array], wanted: Sequence[Array], tolerance: Tolerance, times: int = 1) -> bool:
    """Within so many times every limit."""
    widened = [
        replace(true, own_scales=[OwnScale(below, times * low, times * high) for below, low, high in true.own_scales])
        for true in wanted
    ]
    return not compare([""] * len(found), found, widened, replace(tolerance, limit=times * tolerance.limit)).faults


def compare(
    names: Sequence[str], found: Sequence[Array], wanted: Sequence[Array], tolerance: Tolerance | None
) -> Comparison:
    """Without a tolerance, only shapes and dtypes are compared."""
    triples = list(zip(names, found, wanted, strict=True))
    faults = [(name, fault) for name, got, expected in triples if (fault := _form_fault(got, expected))]
    if faults or tolerance is None:
        return Comparison(faults)
    with np.errstate(all="ignore"):
        measured = [(name, *_value_fault(got.values, expected, tolerance)) for name, got, expected in triples]
    errors = [error for _, _, error in measured if error is not None]
    unmeasured = any(fault and error is None for _, fault, error in measured)
    return Comparison(
        [(name, fault) for name, fault, _ in measured if fault],
        None if unmeasured else max(errors, default=None),
        [name for name, fault, _ in measured if not fault],
    )


def _form_fault(got: Array, expected: Array) -> Fault | None:
    if got.values.shape != expected.values.shape:
        return Fault(Kind.SHAPE, f"has shape {got.values.shape}, expected {expected.values.shape}")
    return (
        Fault(Kind.DTYPE, f"has dtype {got.dtype}, expected {expected.dtype}") if got.dtype != expected.dtype else None
    )


def _value_fault(got: np.ndarray, wanted: Array, tolerance: Tolerance) -> tuple[Fault | None, float | None]:
    """What is wrong, if anything, and the error: that of the whole, or the worst element's over its factor."""
    expected, limit = wanted.values, tolerance.limit * wanted.growth
    if wanted.dtype not in EPS:
        same = np.array_equal(got, expected)
        return None if same else Fault(Kind.VALUES, f"is {got.tolist()}, expected {expected.tolist()}"), None
    got, expected = got.astype(np.float64), expected.astype(np.float64)

    def at_worst(kind: Kind, text: str, badness: np.ndarray) -> Fault:
        index = tuple(int(axis) for axis in np.unravel_index(badness.argmax(), badness.shape))
        found, true = told_apart(got[index].item(), expected[index].item())
        return Fault(kind, f"{text} at {list(index)}: got {found}, expected {true}", list(index))

    finite = np.isfinite(expected)
    strange = np.where(finite, ~np.isfinite(got), ~((got == expected) | (np.isnan(got) & np.isnan(expected))))
    if strange.any():
        return at_worst(Kind.NONFINITE, f"differs in NaN or infinity at {strange.sum()} places; first", strange), None
    if not finite.any():
        return None, None
    bounds: list[tuple[np.ndarray, float, float]] = [(finite, max(rms(expected[finite]), FLOOR), limit)]
    for own in wanted.own_scales:
        if (within := np.abs(expected) < own.below).any() and (scale := rms(expected[within])):
            bounds.append((within, scale, own.share(scale, tolerance) / tolerance.eps))
    errors = []
    for within, scale, allowed in bounds:
        overall, each = (part / tolerance.eps for part in deviation(got, expected, within, scale))
        errors.append(
            error := float(np.nan_to_num(max(overall, each.max() / ELEMENT_FACTOR) / allowed * tolerance.limit))
        )
        if overall > allowed:
            return at_worst(Kind.VALUES, f"is off by {overall:.3g} eps, limit {allowed:.0f}; worst", each), error
        if error > tolerance.limit:
            text = f"has an element off by {each.max():.3g} eps, limit {ELEMENT_FACTOR * allowed:.0f};"
            return at_worst(Kind.VALUES, text, each), error
    return None, max(errors)


def told_apart(found: float, true: float) -> tuple[str, str]:
    """With as many digits as it takes to see that they differ."""
    digits = next((n for n in range(4, 18) if f"{found:.{n}g}" != f"{true:.{n}g}"), 17)
    return f"{found:.{digits}g}", f"{true:.{digits}g}"


def deviation(got: np.ndarray, expected: np.ndarray, within: np.ndarray, scale: float) -> tuple[Any, Any]:
    """Of the values `within`: the error of the whole as a share of `scale`, and each one's, or of itself if larger."""
    distance = np.abs(np.where(within, got - expected, 0.0))
    return rms(np.asarray(distance)[within]) / scale, distance / np.maximum(
        np.where(within, np.abs(expected), 0), scale
    )


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
