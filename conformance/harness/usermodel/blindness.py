"""Whether a model's results, within their limits, can tell a broken target from a right one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from conformance.harness.cases.check import true_arrays
from conformance.harness.cases.config import dtype_name
from conformance.harness.cases.oracle import Expected
from conformance.harness.core.compare import Array, Tolerance, agree

_CLEARLY = 2  # times its limit, so that a broken target's own rounding cannot bring it back within


def unnoticed_fault(truths: Sequence[Expected], on_the_example: Sequence[Expected]) -> str | None:
    """What a target could do and still pass all these calls, in words that follow "a target that".

    `on_the_example` is the truth about as many calls that all get the example.
    """
    if all(would_pass(truth, np.zeros_like) for truth in truths):
        return "returns zeros"
    if all(_agree(true_arrays(deaf), truth) for deaf, truth in zip(on_the_example, truths, strict=True)):
        return "ignores its input"
    ordered = any(array.values.size > 1 for array in true_arrays(truths[0]))
    return "shuffles its results" if ordered and all(would_pass(truth, _shuffled) for truth in truths) else None


def would_pass(truth: Expected, spoil: Callable[[np.ndarray], np.ndarray]) -> bool:
    return _agree([replace(array, values=spoil(array.values)) for array in true_arrays(truth)], truth)


def _shuffled(values: np.ndarray) -> np.ndarray:
    """Each value goes to another place."""
    order = np.random.default_rng(0).permutation(values.size)
    return values.ravel()[np.roll(order, 1)][order.argsort()].reshape(values.shape)


def _agree(found: Sequence[Array], truth: Expected) -> bool:
    usual = Tolerance.of(dtype_name(truth.dtype), gradients=truth.gradients)
    return agree(found, true_arrays(truth), usual, _CLEARLY)
