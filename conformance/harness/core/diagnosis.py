"""Naming the mistake behind wrong values, only where the values leave no doubt."""

from collections.abc import Mapping, Sequence

import numpy as np

from conformance.harness.core.compare import EPS, Array, Tolerance, agree
from conformance.harness.core.failure import Mismatch

# Results that miss the truth only narrowly may lie within the limit of a wrong equation by chance.
_CLEARLY_WRONG = 4
_FEWEST_TO_SHOW_ROUNDING = 16


def diagnose(mismatch: Mismatch, mistaken: Mapping[str, Sequence[Array]]) -> str | None:
    """What the results are those of. `mistaken` has them under each wrong equation, and just one may match."""
    found, tolerance, error = mismatch.values.arrays, mismatch.values.tolerance, mismatch.failure.error
    if error is None or error < _CLEARLY_WRONG * tolerance.limit:
        return None
    matching = [
        name for name, wanted in mistaken.items() if len(wanted) == len(found) and agree(found, wanted, tolerance)
    ]
    return matching[0] if len(matching) == 1 else None if matching else _coarser(found, error * tolerance.eps)


def _coarser(found: Sequence[Array], error: float) -> str | None:
    """Results that have no more digits than a coarser dtype, and are right to its tolerance."""
    floats = [array.values.ravel() for array in found if array.dtype in EPS]
    fractions = np.frexp(np.concatenate([np.empty(0), *floats]))[0]
    if len(np.unique(fractions)) >= _FEWEST_TO_SHOW_ROUNDING:
        for dtype in ("bfloat16", "float16", "float32"):
            digits, allowed = 2 * fractions / EPS[dtype], Tolerance.of(dtype)
            if (digits == digits.round()).all():
                return f"computing with the digits of {dtype}" if error <= allowed.limit * allowed.eps else None
    return None
