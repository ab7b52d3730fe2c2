"""A kernel's calls, each held to the equations on the very arguments that it got."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from conformance.harness.cases.equations import Recurrence, Weights
from conformance.harness.core.compare import Array
from conformance.harness.core.failure import Mismatch
from conformance.harness.core.layer_stack import KernelCall, without_padding
from conformance.harness.core.location import Location, Sweep, Values, first_wrong
from conformance.harness.targets.routes.kernel import KernelRun


def solved(call: KernelCall, recurrence: Recurrence) -> list[np.ndarray]:
    """The output and the final states that are due, in float64."""

    def wide(array: np.ndarray | None) -> Any:
        return None if array is None else torch.from_numpy(array.astype(np.float64))

    lengths: Tensor | None = None if call.lengths is None else torch.from_numpy(call.lengths)
    weights = Weights(*map(wide, call.weights.values()))
    output, final = recurrence.direction(wide(call.x), tuple(map(wide, call.state)), weights, call.reverse, lengths)
    return [part.numpy() for part in (output, *final)]


def first_wrong_call(mismatch: Mismatch) -> Location | None:
    """Among the kernel's calls behind these results, if a kernel gave them."""
    run = getattr(getattr(mismatch.source, "program", None), "run", None)
    if not mismatch.fresh or not isinstance(run, KernelRun):
        return None
    calls = [(number, call) for number, own in enumerate(run.calls) for call in own]
    sweeps: list[Sweep] = []
    for _, call in calls:
        sweeps.append(_held(call, mismatch))
        if sweeps[-1].worst > 1:
            break
    if (at := first_wrong([sweep.worst for sweep in sweeps])) is None:
        return None
    sweep, number = sweeps[at], calls[at][0]
    if (step := sweep.first_step) is None or not number:
        keys = sweep.keys if step is None else sweep.keys | {"step": step}
        return sweep.located(keys, f", in the model's RNN call {number + 1}" if number else "")
    # It may be a later chunk of the sequence, or a cell's later step, so its own steps are not those of time.
    return sweep.located(sweep.keys, f", in step {step} of the model's RNN call {number + 1}")


def _held(call: KernelCall, mismatch: Mismatch) -> Sweep:
    growth = max(array.growth for array in mismatch.values.arrays)
    found, due = list(call.returned), solved(call, Recurrence(call.kind))
    found[0], due[0] = (without_padding(each[0], call.lengths) for each in (found, due))
    output, *finals = (
        Values.of(got, Array(true, "float64", growth), mismatch.values.tolerance)
        for got, true in zip(found, due, strict=True)
    )
    return Sweep(call.layer, call.reverse, output, dict(zip("hc", finals, strict=False)))
