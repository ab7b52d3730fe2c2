"""Playing a case's script on a runtime, with the verdicts of a live run."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from conformance.harness.core.compare import EPS, Array, Tolerance, compare, held_as
from conformance.harness.core.diagnosis import diagnose
from conformance.harness.core.errors import HarnessError
from conformance.harness.core.failure import Mismatch, in_target, require, stages
from conformance.harness.core.verdicts import Stage
from conformance.harness.corpus.manifest import EXACT, MISTAKEN, Call, Script
from conformance.harness.corpus.tensors import read_tensor

Run = Callable[..., Any]


class Replay:
    """`load` gives the function that runs a model, by its number. The target declares the last two."""

    def __init__(
        self,
        corpus: Path,
        script: Script,
        load: Callable[[int], Run],
        precision: str | None,
        accumulator: str = "float32",
    ) -> None:
        self._accumulator = accumulator
        self._corpus, self._script, self._load, self._precision = corpus, script, load, precision
        self._runs: list[Run] = []
        self._results: list[list[Any]] = []
        #: The error and the limit of the comparison that came closest to its limit.
        self.closest: tuple[float, int] | None = None

    def play(self) -> None:
        """Returns on a pass, and raises an `Outcome` for any other verdict."""
        for number, step in enumerate(self._script.steps):
            stages.step = number
            if step.do == "load":
                with in_target(Stage.LOWER):
                    self._runs.append(self._load(step.of))
            elif step.do == "call":
                self._results.append(self.call(step.of))
            elif step.do == "check":
                self._check(step.of, 0, f"call {step.of + 1}")
            else:
                self._results[step.of][step.place] += 1
                self._check(step.of, step.place + 1, f"after a write to a result of call {step.of + 1}")

    def call(self, number: int) -> list[Any]:
        call = self._script.calls[number]
        names = [f"input_{place}.pb" for place in range(self._script.models[call.model].inputs)]
        inputs = [self._read(call, name) for name in names]
        before = [array.tobytes() for array in inputs]
        with in_target(Stage.RUN):
            results = [_as_array(leaf) for leaf in _leaves(self._runs[call.model](*inputs))]
        untouched = [array.tobytes() for array in inputs] == before
        require(untouched or not self._script.guards_inputs, f"call {number + 1} wrote to an input")
        return results

    def _read(self, call: Call, name: str) -> np.ndarray:
        try:
            return read_tensor(self._corpus / call.folder(self._script) / name)
        except ValueError as error:
            raise HarnessError(f"The corpus is damaged: {error}.") from error

    def _check(self, number: int, first: int, context: str) -> None:
        call, results = self._script.calls[number], self._results[number]
        kinds = ["tensor" if isinstance(result, np.ndarray) else type(result).__name__ for result in results]
        wanted = ["tensor"] * len(call.outputs)
        told = f"the result has the structure ({', '.join(kinds)}), expected ({', '.join(wanted)})"
        require(kinds == wanted, f"{context}: {told}")
        limits = Tolerance.of(*filter(None, (call.dtype, call.precision, self._precision)))
        truth = _split(self._read(call, EXACT), call, limits, self._accumulator)[first:]
        found = [Array(_widened(result), result.dtype.name) for result in results[first:]]
        comparison = compare([output.name for output in call.outputs[first:]], found, truth, limits)
        if comparison.faults:
            found = held_as(found, truth)
            mismatch = Mismatch(f"{context}: " + "\n".join(comparison.faults), found, limits, comparison.error)
            mismatch.diagnosis = diagnose(mismatch, self._mistaken(call, limits))
            raise mismatch
        if (error := comparison.error) is not None:
            self.closest = max(filter(None, [self.closest, (error, limits.limit)]), key=lambda pair: pair[0] / pair[1])

    def _mistaken(self, call: Call, limits: Tolerance) -> dict[str, list[Array]]:
        if call.data_set or not (names := self._script.models[call.model].mistakes):
            return {}
        rows = zip(names, self._read(call, MISTAKEN), strict=True)
        return {name: _split(row, call, limits, self._accumulator) for name, row in rows}


def joined(arrays: Sequence[Array]) -> np.ndarray:
    """As `exact.npy` holds them: end to end, in float64."""
    return np.concatenate([array.values.astype(np.float64).ravel() for array in arrays])


def _split(values: np.ndarray, call: Call, limits: Tolerance, accumulator: str) -> list[Array]:
    sizes = [math.prod(output.shape) for output in call.outputs]
    if values.shape != (sum(sizes),):
        raise HarnessError("The corpus is damaged: a case's true values do not have the shapes that it lists.")
    grows = call.dtype in ("float16", "bfloat16") or limits.eps == EPS[call.dtype]
    growths = [max(each.growth, limits.accumulated(call.dtype, accumulator, each.terms)) for each in call.outputs]
    return [
        Array(part.reshape(output.shape), output.dtype, growth if grows else 1, output.own_scales)
        for part, output, growth in zip(np.split(values, np.cumsum(sizes)[:-1]), call.outputs, growths, strict=True)
    ]


def _leaves(tree: Any) -> list[Any]:
    return [leaf for branch in tree for leaf in _leaves(branch)] if isinstance(tree, tuple | list) else [tree]


def _as_array(value: Any) -> Any:
    """Memory is shared, so that a runtime which reuses a buffer is seen to."""
    return np.require(value, requirements=["W", "E"]) if hasattr(value, "__array__") else value


def _widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64) if array.dtype.name in EPS else array
