"""The operators that onnx's reference evaluator gets wrong or only in part. It finds each by the name of its class."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from conformance.harness.cases.onnx_equations import INPUTS, recurrence


class _Recurrent(OpRun):
    def _run(self, *arrays: Any, **attributes: Any) -> tuple[Any, ...]:
        operands, dtype = dict(zip(INPUTS[self.op_type], arrays, strict=False)), arrays[0].dtype
        for name, array in operands.items():
            wanted = np.dtype(np.int32) if name == "sequence_lens" else dtype
            if array is not None and array.dtype != wanted:
                raise ValueError(f"{self.op_type}'s {name} has dtype {array.dtype}, but the node calls for {wanted}")
        given = {name: value for name, value in attributes.items() if value is not None and name != "output_sequence"}
        results = [result.astype(dtype) for result in recurrence(self.op_type, operands, **given)]
        return tuple(results[: len(self.output)])

    def run(self, *arrays: Any, **options: Any) -> tuple[Any, ...]:
        """An older onnx stores an omitted output under the empty name, where omitted inputs then find it."""
        results = super().run(*arrays, **options)
        return tuple(result if name else None for name, result in zip(self.output, results, strict=True))


class RNN(_Recurrent):
    pass


class GRU(_Recurrent):
    pass


class LSTM(_Recurrent):
    pass


class _Repeating(OpRun):
    body: Any

    def need_context(self) -> bool:
        return True

    def step(self, context: dict[str, Any], *arguments: Any) -> list[Any]:
        return self.body.run(None, context | dict(zip(self.body.input_names, arguments, strict=True)))

    def stacked(self, steps: list[list[Any]], states: int) -> list[Any]:
        if not steps and len(self.output) > states:
            raise NotImplementedError(f"a {self.op_type} of no steps has outputs of unknown shape")
        return [np.stack(parts) for parts in zip(*steps, strict=True)]


class Scan(_Repeating):
    """onnx's own goes only forwards, along the first axis."""

    def _run(self, *arrays: Any, context: Any, num_scan_inputs: int, **attributes: Any) -> tuple[Any, ...]:
        def ways(side: str, values: Sequence[Any]) -> Any:
            axes, backwards = (attributes[f"scan_{side}_{key}"] or [0] * len(values) for key in ("axes", "directions"))
            return zip(values, axes, [-1 if flag else 1 for flag in backwards], strict=True)

        if self.run_params["opsets"][""] < 9:
            raise NotImplementedError("Scan had a batch axis before opset 9")
        states, steps = list(arrays[:-num_scan_inputs]), []
        scanned = [np.moveaxis(x, axis, 0)[::stride] for x, axis, stride in ways("input", arrays[len(states) :])]
        for slices in zip(*scanned, strict=True):
            results = self.step(context, *states, *map(np.asarray, slices))
            states = results[: len(states)]
            steps.append(results[len(states) :])
        outputs = ways("output", self.stacked(steps, len(states)))
        return (*states, *(np.moveaxis(y[::stride], 0, axis) for y, axis, stride in outputs))


class Loop(_Repeating):
    """onnx's own never starts without a condition, and joins its steps' outputs without a new axis."""

    def _run(self, limit: Any, condition: Any = None, *initial: Any, context: Any, **_: Any) -> tuple[Any, ...]:
        going, states, steps = np.array(True) if condition is None else condition, list(initial), []
        for index in count() if limit is None else range(limit.item()):
            if condition is not None and not going:
                break
            going, *results = self.step(context, np.array(index, np.int64), going, *states)
            states = results[: len(states)]
            steps.append(results[len(states) :])
        return (*states, *self.stacked(steps, len(states)))


REPLACEMENTS: list[type[OpRun]] = [RNN, GRU, LSTM, Scan, Loop]
