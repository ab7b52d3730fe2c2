"""The scale on which each result of a user's model is judged. It may be tiny, or lie beside a mask or on an offset."""

import math
from collections.abc import Sequence

import numpy as np

from conformance.harness.core.compare import ELEMENT_FACTOR, FLOOR, OwnScale, Tolerance, deviation, rms

WIDEST = 1 / 4  # of what a result tells. A wider limit would let wrong results pass
_GAP = 8  # values of at least this size, and this many times all smaller ones, are taken for a mask
_FEW = 4  # eager's error on about this many values may be small by chance


def own_scales(
    true: np.ndarray, peers: Sequence[np.ndarray], margin: int, usual: Tolerance, eps: float, signal: float | None
) -> list[OwnScale]:
    """One for all values, and one for those under each mask. Values that are only rounding get none.

    A target may have `margin` times the error of the `peers`, and at least the `eps` of the result's dtype.
    `signal` is how far other inputs move the values, if that is to narrow the limit.
    """
    found = []
    for place, below in enumerate(_cuts(true)):
        within = np.abs(true) < below
        scale, count = rms(true[within]), int(within.sum())
        with np.errstate(all="ignore"):
            errors = [deviation(peer, true, within, scale) for peer in peers if peer.shape == true.shape]
        noise = margin * float(np.max([0, *(max(overall, each.max() / ELEMENT_FACTOR) for overall, each in errors)]))
        floored = usual.limit * usual.eps * max(FLOOR / scale, 1)
        least = max(eps, noise, min(noise * (1 + _FEW / count), floored))
        told = [float(true[within].std()), signal] if signal is not None and not place else []
        if noise <= WIDEST:
            found.append(OwnScale(below, min(least, WIDEST), WIDEST * min([scale, *filter(None, told)]) / scale))
    return found


def signal_between(one: np.ndarray, other: np.ndarray) -> float:
    """How far a result moves with the inputs, apart from its masks."""
    if one.shape != other.shape:
        return 0
    within = (np.abs(one) < min(_cuts(one), default=0)) & (np.abs(other) < min(_cuts(other), default=0))
    return rms(one[within] - other[within]) / math.sqrt(2) if within.any() else 0


def _cuts(values: np.ndarray) -> list[float]:
    """Ascending: a magnitude in each gap under a mask, and one above all values."""
    sizes = np.unique(np.abs(values[np.isfinite(values) & (values != 0)]))
    tops = sizes[np.append(sizes[1:] >= _GAP * np.maximum(sizes[:-1], 1), True)] if sizes.size else []
    return [min(2 * float(top), float(np.finfo(np.float64).max)) for top in tops if top > 1e-150]
