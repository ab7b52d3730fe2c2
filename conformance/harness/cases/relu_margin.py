"""Inputs on which every relu has a stable gradient. The oracle chooses them, never the target."""

from collections.abc import Callable

import torch
from torch import Tensor

from conformance import shims
from conformance.harness.cases.check import tolerance
from conformance.harness.cases.oracle import Oracle, widen
from conformance.harness.core.errors import HarnessError

Inputs = tuple[Tensor, ...]
# A relu's argument must stay this many eps from zero, or honest rounding flips its gradient between 0 and 1.
_MARGIN = 2
_LEAST_EPS = 1e-5
_DRAWS, _NUDGES = 50, 2000


def away_from_kinks(oracle: Oracle, draw: Callable[[], Inputs], dtype: torch.dtype) -> Inputs:
    """The first draw that keeps clear. With many relus or a coarse precision none does, and the last one is nudged."""
    margin = _MARGIN * max(tolerance(dtype, oracle.precision).eps, _LEAST_EPS)
    for _ in range(_DRAWS):
        inputs = draw()
        if oracle.kink_distance(*inputs) > margin:
            return inputs
    for turn in range(1, _NUDGES):
        inputs = _nudged(oracle, inputs if turn % _DRAWS else draw(), margin)  # nudges can go round in a circle
        if oracle.kink_distance(*inputs) > margin:
            return inputs
    raise HarnessError("No input keeps clear of the relu's kink; the case needs smaller tensors.")


def _nudged(oracle: Oracle, inputs: Inputs, margin: float) -> Inputs:
    """Each element that bears on an argument within the margin moves, so as to push that argument outwards."""
    wide = [tensor.requires_grad_(tensor.is_floating_point()) for tensor in widen(inputs)]
    floats = [tensor for tensor in wide if tensor.requires_grad]
    with shims.suspended(), torch.enable_grad():
        arguments = oracle.relu_arguments(*wide)
        outwards = (arguments * torch.where(arguments < 0, -1, 1))[arguments.abs() <= margin].sum()
        slopes = torch.autograd.grad(outwards, floats, materialize_grads=True)
    steepest = max(slope.abs().max().item() for slope in slopes if slope.numel())
    for tensor, slope in zip(floats, slopes, strict=True):
        tensor.detach().add_(slope, alpha=4 * margin / (steepest or 1))
    return tuple(
        moved.detach().to(given.dtype).to(given.device).requires_grad_(given.requires_grad)
        for moved, given in zip(wide, inputs, strict=True)
    )
