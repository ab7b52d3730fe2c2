"""The one comparison of results: shape and dtype, then values under the tolerance rule of docs/scoring.md.

It needs NumPy alone, since `repro` hands out a copy of this file.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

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


@dataclass
class Comparison:
    #: A line for each array that is wrong. None are, if it is empty.
    faults: list[str] = field(default_factory=list)
    #: The largest error, in eps and over its array's growth. None if no finite values were compared.
    error: float | None = None


def compare(
    names: Sequence[str], found: Sequence[Array], wanted: Sequence[Array], tolerance: Tolerance | None
) -> Comparison:
    """Without a tolerance, only shapes and dtypes are compared."""
    triples = list(zip(names, found, wanted, strict=True))
    faults = [f"{name} {fault}" for name, got, expected in triples if (fault := _form_fault(got, expected))]
    if faults or tolerance is None:
        return Comparison(faults[:_FAULTS_SHOWN])
    with np.errstate(all="ignore"):
        measured = [(name, *_value_fault(got.values, expected, tolerance)) for name, got, expected in triples]
    faults = [f"{name} {fault}" for name, fault, _ in measured if fault][:_FAULTS_SHOWN]
    sound = [f"{name} is within its limit" for name, fault, _ in measured if not fault]
    errors = [error for _, _, error in measured if error is not None]
    unmeasured = any(fault and error is None for _, fault, error in measured)
    return Comparison(
        faults + (sound if faults and len(sound) <= _SOUND_SHOWN else []),
        None if unmeasured else max(errors, default=None),
    )


def _form_fault(got: Array, expected: Array) -> str | None:
    if got.values.shape != expected.values.shape:
        return f"has shape {got.values.shape}, expected {expected.values.shape}"
    return f"has dtype {got.dtype}, expected {expected.dtype}" if got.dtype != expected.dtype else None


def _value_fault(got: np.ndarray, wanted: Array, tolerance: Tolerance) -> tuple[str | None, float | None]:
    """What is wrong, if anything, and the error: that of the whole, or the worst element's over its factor."""
    expected, limit = wanted.values, tolerance.limit * wanted.growth
    if wanted.dtype not in EPS:
        return None if np.array_equal(got, expected) else f"is {got.tolist()}, expected {expected.tolist()}", None
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    strange = np.where(finite, ~np.isfinite(got), ~((got == expected) | (np.isnan(got) & np.isnan(expected))))
    if strange.any():
        return f"differs in NaN or infinity at {strange.sum()} places; first {_at(strange, got, expected)}", None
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
            return f"is off by {overall:.3g} eps, limit {allowed:.0f}; worst {_at(each, got, expected)}", error
        if error > tolerance.limit:
            place = _at(each, got, expected)
            return f"has an element off by {each.max():.3g} eps, limit {ELEMENT_FACTOR * allowed:.0f}; {place}", error
    return None, max(errors)


def deviation(got: np.ndarray, expected: np.ndarray, within: np.ndarray, scale: float) -> tuple[Any, Any]:
    """Of the values `within`: the error of the whole as a share of `scale`, and each one's, or of itself if larger."""
    distance = np.abs(np.where(within, got - expected, 0.0))
    return rms(np.asarray(distance)[within]) / scale, distance / np.maximum(
        np.where(within, np.abs(expected), 0), scale
    )


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def held_as(found: Sequence[Array], wanted: Sequence[Array]) -> list[Array]:
    """Wrong results with the limits of the true ones, so that other results can be compared with them."""
    return [replace(true, values=got.values, dtype=got.dtype) for got, true in zip(found, wanted, strict=True)]


def _at(badness: np.ndarray, got: np.ndarray, expected: np.ndarray) -> str:
    index = tuple(int(axis) for axis in np.unravel_index(badness.argmax(), badness.shape))
    found, wanted = got[index].item(), expected[index].item()
    digits = next((n for n in range(4, 18) if f"{found:.{n}g}" != f"{wanted:.{n}g}"), 17)
    return f"at {list(index)}: got {found:.{digits}g}, expected {wanted:.{digits}g}"
