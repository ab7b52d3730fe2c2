"""A case of a corpus as steps for the player."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conformance.harness.core.adapter import Adapter
from conformance.harness.core.compare import EPS, Array, Tolerance
from conformance.harness.core.errors import HarnessError
from conformance.harness.core.trace import Call, Check, Edit, Load, Step
from conformance.harness.corpus.manifest import MISTAKEN, MODEL, DataSet, Script
from conformance.harness.corpus.tensors import read_tensor


@dataclass
class StoredTrace:
    """With the limits that the adapter's declarations give."""

    corpus: Path
    script: Script
    adapter: Adapter
    _checked: DataSet | None = None

    def steps(self) -> Iterator[Step]:
        script, places = self.script, {}
        for place, action in enumerate(script.steps):
            places[action.do, action.of] = place
            if action.do == "load":
                folder, count = script.models[action.of].folder, script.models[action.of].inputs
                yield Load(self.corpus / folder / MODEL, [self._read(folder, f"example_{n}.pb") for n in range(count)])
                continue
            call, name = script.calls[action.of], f"call {action.of + 1}"
            folder = call.folder(script)
            if action.do == "call":
                inputs = [self._read(folder, f"input_{n}.pb") for n in range(script.models[call.model].inputs)]
                yield Call(places["load", call.model], inputs, keeps_inputs=name if script.guards_inputs else None)
            elif action.do == "edit":
                context = f"after a write to {call.outputs[action.place].name} of {name}"
                yield Edit(places["call", action.of], action.place, context)
            else:
                self._checked, names = call, [output.name for output in call.outputs]
                expected = self._split(self._truth(call), call)
                yield Check(places["call", action.of], names, expected, self._tolerance(call), "", name)

    def mistaken(self) -> dict[str, list[Array]]:
        """The results of the call that was checked last, under each known mistake."""
        call = self._checked
        if not call or call.data_set or not (names := self.script.models[call.model].mistakes):
            return {}
        rows = self._read(call.folder(self.script), MISTAKEN)
        return {name: self._split(row, call) for name, row in zip(names, rows, strict=True)}

    def _truth(self, call: DataSet) -> np.ndarray:
        parts = [self._read(call.folder(self.script), name).astype(np.float64).ravel() for name in call.truth_files]
        remainder = parts.pop() if call.truth == "remainder" else None
        values = np.concatenate([np.empty(0), *parts])
        if remainder is not None and remainder.shape != values.shape:
            raise HarnessError("The corpus is damaged: a case's remainders do not fit its outputs.")
        return values if remainder is None else values + remainder

    def _read(self, folder: str, name: str) -> np.ndarray:
        try:
            return read_tensor(self.corpus / folder / name)
        except ValueError as error:
            raise HarnessError(f"The corpus is damaged: {error}.") from error

    def _tolerance(self, call: DataSet) -> Tolerance:
        return Tolerance.of(*filter(None, (call.dtype, call.precision, self.adapter.precision)))

    def _split(self, values: np.ndarray, call: DataSet) -> list[Array]:
        sizes, limits = [math.prod(output.shape) for output in call.outputs], self._tolerance(call)
        if values.shape != (sum(sizes),):
            raise HarnessError("The corpus is damaged: a case's true values do not have the shapes that it lists.")
        grows = call.dtype in ("float16", "bfloat16") or limits.eps == EPS[call.dtype]
        arrays = []
        for part, output in zip(np.split(values, np.cumsum(sizes)[:-1]), call.outputs, strict=True):
            growth = max(output.growth, limits.accumulated(call.dtype, self.adapter.accumulator, output.terms))
            arrays.append(Array(part.reshape(output.shape), output.dtype, growth if grows else 1, output.own_scales))
        return arrays


def joined(arrays: Sequence[Array]) -> np.ndarray:
    """As a corpus's .npy files hold them: end to end."""
    return np.concatenate([array.values.astype(np.float64).ravel() for array in arrays])
