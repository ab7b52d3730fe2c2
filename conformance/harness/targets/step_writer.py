"""A target that writes down what a kernel would get in one call of a case, and what is due at each step.

Its options are the `folder`, and the `step` of the case that the call is.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conformance.harness.cases.equations import Recurrence, State, Weights
from conformance.harness.core.failure import stages
from conformance.harness.core.layer_stack import KernelCall, without_padding
from conformance.harness.targets.kernel_calls import solved
from conformance.harness.targets.routes.base import Inputs, Program
from conformance.harness.targets.routes.kernel import KernelRun, KernelTarget

INDEX = "calls.json"
_MOST_CALLS = 64  # a loop over a cell makes one for each step


class _Noting(Recurrence):
    """Keeps the gates, after their activations, and the states of each step."""

    def __init__(self, kind: str) -> None:
        super().__init__(kind)
        self.steps: list[dict[str, Tensor]] = []

    def step(self, x: Tensor, state: State, weights: Weights) -> State:
        self.steps.append({})
        stepped = super().step(x, state, weights)
        self.steps[-1] |= dict(zip("hc", stepped, strict=False))
        return stepped

    def gru(self, from_input: Tensor, from_hidden: Tensor, h: Tensor) -> State:
        reset, update, _ = (from_input + from_hidden).sigmoid().chunk(3, -1)
        new = (from_input.chunk(3, -1)[2] + reset * from_hidden.chunk(3, -1)[2]).tanh()
        self.steps[-1]["gates"] = torch.cat([reset, update, new], -1)
        return super().gru(from_input, from_hidden, h)

    def lstm(self, gates: Tensor, c: Tensor) -> State:
        i, f, g, o = gates.chunk(4, -1)
        self.steps[-1]["gates"] = torch.cat([i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()], -1)
        return super().lstm(gates, c)


def _exactly(kind: str, x: np.ndarray, state: Any, weights: Any, lengths: Any, reverse: bool) -> Any:
    output, *final = solved(KernelCall(kind, 0, reverse, x, state, weights, lengths), Recurrence(kind))
    return output.astype(x.dtype), [part.astype(x.dtype) for part in final]


def _arrays(call: KernelCall) -> dict[str, np.ndarray]:
    """The arguments, in float32 where they are of a half type, and then what is due, in float64."""
    given = {"x": call.x, **dict(zip(("h_0", "c_0"), call.state, strict=False)), **call.weights}
    stored = np.float64 if call.x.dtype == np.float64 else np.float32
    arrays = {name: array.astype(stored) for name, array in given.items() if array is not None}
    _, *finals = solved(call, noting := _Noting(call.kind))
    steps = noting.steps[:: -1 if call.reverse else 1]
    for name in steps[0]:
        arrays[name] = without_padding(torch.stack([step[name] for step in steps]).numpy(), call.lengths)
    arrays |= dict(zip(("h_n", "c_n"), finals, strict=False))
    return arrays if call.lengths is None else arrays | {"lengths": call.lengths}


def _write(calls: list[KernelCall], folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    index = []
    for number, call in enumerate(calls):
        (own := folder / f"call{number}").mkdir(parents=True)
        for name, array in _arrays(call).items():
            np.save(own / f"{name}.npy", np.ascontiguousarray(array))
        facts = {"kind": call.kind, "dtype": call.x.dtype.name, "layer": call.layer, "reverse": call.reverse}
        index.append({"folder": own.name, **facts})
    (folder / INDEX).write_text(json.dumps(index, indent=1) + "\n", encoding="utf-8")


class _StepWriter(KernelTarget):
    runs_on_torch = True

    def build(self, model: nn.Module, inputs: Inputs) -> Program:
        kernel, folder = KernelRun(model, self.layer), Path(self.options["folder"])

        def run(*tensors: Tensor) -> Any:
            results = kernel(*tensors)
            if kernel.calls and (stages.step <= self.options["step"] or not folder.exists()):
                _write([call for own in kernel.calls for call in own][:_MOST_CALLS], folder)
            return results

        return Program(run)


target = _StepWriter("steps", _exactly)
