"""A subject that writes a case's trace into a corpus. Each call's results are the oracle's, rounded."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from conformance.harness.cases.check import tolerance, true_arrays
from conformance.harness.cases.config import dtype_name
from conformance.harness.cases.mistakes import mistaken_results
from conformance.harness.cases.oracle import Expected
from conformance.harness.core import trace
from conformance.harness.core.compare import ELEMENT_FACTOR, EPS, FLOOR, Array, rms
from conformance.harness.core.values import as_array, leaves
from conformance.harness.corpus.manifest import (
    EXACT,
    MISTAKEN,
    MODEL,
    REMAINDER,
    SCRIPT,
    Action,
    DataSet,
    Model,
    Output,
    Script,
)
from conformance.harness.corpus.steps import joined
from conformance.harness.corpus.tensors import write_tensor
from conformance.harness.targets.built import Built
from conformance.harness.targets.routes.arrays import to_array
from conformance.harness.targets.routes.forms import handovers
from conformance.harness.targets.routes.onnx import OnnxFile, OnnxTarget
from conformance.harness.targets.subject import Subject

# With this remark, no runtime's output has the very bytes of an expected one, and `judge` can tell them apart.
_EXPECTED = "expected by rnn-conformance"


class CorpusWriter(Subject):
    """`folder` gets the case's first model. A second one gets a folder beside it."""

    def __init__(self, like: OnnxTarget, folder: Path) -> None:
        super().__init__(OnnxTarget("corpus", lambda path: lambda *arrays: [], like.exporter, like.opset))
        self.player.listener = self._write
        self._folder, self._script = folder, Script.model_construct()
        self._files: list[OnnxFile] = []
        self._numbers: dict[int, int] = {}  # of each model and each call in the script, by its place in the trace
        self._bounds: dict[int, tuple[float, float]] = {}  # the widest relative and absolute tolerance, by model

    def _write(self, place: int, step: trace.Step) -> None:
        script = self._script
        match step:
            case trace.Load(OnnxFile() as file):
                number = self._numbers[place] = len(script.models)
                folder = self._folder.with_name(f"{self._folder.name}.model{number + 1}") if number else self._folder
                folder.mkdir()
                shutil.copyfile(file.path, folder / MODEL)
                for at, array in enumerate(file.feeds(file.example)):
                    write_tensor(folder / f"example_{at}.pb", array, file.inputs[at])
                native = any(node.op in ("RNN", "GRU", "LSTM") for node in file.graph.nodes)
                script.models.append(Model(folder=folder.name, inputs=len(file.inputs), native=native))
                script.steps.append(Action(do="load", of=number))
                self._files.append(file)
            case trace.Call():
                model, self._numbers[place] = self._numbers[step.load], len(script.calls)
                data_set = sum(call.model == model for call in script.calls)
                script.steps.append(Action(do="call", of=len(script.calls)))
                script.calls.append(DataSet(model=model, data_set=data_set, dtype="float32", outputs=[]))
                script.guards_inputs |= bool(step.keeps_inputs)
                for at, array in enumerate(self._files[model].feeds(step.inputs)):
                    write_tensor(self._file(script.calls[-1], f"input_{at}.pb"), array, self._files[model].inputs[at])
            case trace.Edit():
                script.steps.append(Action(do="edit", of=self._numbers[step.call], place=step.place))
            case trace.Check(None):  # made of earlier results, which must have lasted
                script.steps += [Action(do="check", of=number) for number in range(len(script.calls))]
            case trace.Check(int(call)):
                script.steps.append(Action(do="check", of=self._numbers[call]))

    def _file(self, call: DataSet, name: str) -> Path:
        return self._folder.parent / call.folder(self._script) / name

    def _is_profiled(self, built: Built) -> bool:
        """A hand-built node has no oracle for the further calls that this takes."""
        return built.model is not None

    def note_comparison(self, results: Any, truth: Expected) -> None:
        """A call's results are empty until their expected values are known."""
        super().note_comparison(results, truth)
        if (place := self.player.place_of(results)) is not None and not results:
            ends = zip(leaves(truth.values), true_arrays(truth), strict=True)
            results.extend(end.to(getattr(torch, array.dtype), copy=True) for end, array in ends)
            self._write_truth(self._script.calls[self._numbers[place]], results, truth)

    def _write_truth(self, call: DataSet, rounded: list[torch.Tensor], truth: Expected) -> None:
        exact = true_arrays(truth)
        names = [*truth.names, *(f"result {index}" for index in range(len(truth.names), len(exact)))]
        vars(call).update(dtype=dtype_name(truth.dtype), precision=truth.precision and dtype_name(truth.precision))
        for place, (array, _) in enumerate(zip(exact, self._files[call.model].outputs, strict=True)):
            shape = list(array.values.shape)
            terms = truth.sums[place].terms if place < len(truth.sums) else 1
            limits = {"growth": array.growth, "terms": terms, "own_scales": list(array.own_scales)}
            call.outputs.append(
                Output.model_validate({"name": names[place], "dtype": array.dtype, "shape": shape, **limits})
            )
            # Runners match an output without a name by its place, so two files of one case can share it.
            write_tensor(self._file(call, f"output_{place}.pb"), to_array(rounded[place]), "", _EXPECTED)
            self._widen_bounds(call.model, array, truth)
        self._write_remainder(call, joined(exact), joined(list(map(as_array, rounded))))
        if call.data_set == 0 and self._judged and truth.oracle:
            rows = {
                name: joined(arrays) for name, arrays in mistaken_results(truth.oracle, self._judged.inputs).items()
            }
            if rows := {name: row for name, row in rows.items() if row.shape == joined(exact).shape}:
                self._script.models[call.model].mistakes = list(rows)
                digits = np.float64 if call.dtype == "float64" else np.float32
                np.save(self._file(call, MISTAKEN), np.stack(list(rows.values())).astype(digits))

    def _write_remainder(self, call: DataSet, exact: np.ndarray, rounded: np.ndarray) -> None:
        """What rounding took from the outputs. Where it overflowed, they no longer tell the true values."""
        finite = np.isfinite(exact)
        remainder = np.subtract(exact, rounded, out=np.zeros_like(exact), where=finite).astype(np.float32)
        if not np.allclose(rounded + remainder, exact, rtol=EPS["float32"], atol=0, equal_nan=True):
            np.save(self._file(call, EXACT), exact)
        elif remainder.any():
            call.truth = "remainder"
            np.save(self._file(call, REMAINDER), remainder)
        else:
            call.truth = "outputs"

    def _widen_bounds(self, model: int, array: Array, truth: Expected) -> None:
        """Other runners have one bound for each element. It is our own, for the output with the largest values."""
        limits, finite = tolerance(truth.dtype, truth.precision), array.values[np.isfinite(array.values)]
        relative = ELEMENT_FACTOR * limits.limit * array.growth * limits.eps
        scale = max(rms(finite), FLOOR) if finite.size and array.dtype in EPS else FLOOR
        for own in array.own_scales:
            size = rms(finite[np.abs(finite) < own.below])
            scale = min(scale, ELEMENT_FACTOR * own.share(size, limits) * size / relative)
        before = self._bounds.get(model, (0, 0))
        self._bounds[model] = max(before[0], relative), max(before[1], float(f"{relative * scale:.3g}"))

    def close(self) -> None:
        handed = {"operators": sorted(handovers.so_far.native), "lacking": sorted(handovers.so_far.lacking)}
        script = Script.model_validate(self._script.model_dump() | handed)
        (self._folder / SCRIPT).write_text(script.model_dump_json() + "\n")
        for number, (relative, absolute) in self._bounds.items():
            folder = self._folder.with_name(script.models[number].folder)
            (folder / "data.json").write_text(json.dumps({"rtol": relative, "atol": absolute}) + "\n")
            lines = f"per_sample_tolerance:{absolute}\nrelative_per_sample_tolerance:{relative}\n"
            (folder / "config.txt").write_text(lines)
