"""A subject that writes a case into a corpus. No runtime runs: each call's results are the oracle's, rounded."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from conformance.harness.cases.case import Case
from conformance.harness.cases.check import tolerance, true_arrays
from conformance.harness.cases.config import dtype_name
from conformance.harness.cases.mistakes import mistaken_results
from conformance.harness.cases.oracle import Expected
from conformance.harness.cases.trees import leaves
from conformance.harness.core.compare import ELEMENT_FACTOR, EPS, FLOOR, Array, rms
from conformance.harness.corpus.manifest import EXACT, MISTAKEN, MODEL, SCRIPT, Call, Model, Output, Script, Step
from conformance.harness.corpus.replay import joined
from conformance.harness.corpus.tensors import write_tensor
from conformance.harness.targets.built import Built, Observer
from conformance.harness.targets.routes.arrays import to_array
from conformance.harness.targets.routes.base import Program, Run
from conformance.harness.targets.routes.graphs import from_onnx
from conformance.harness.targets.routes.onnx import OnnxTarget
from conformance.harness.targets.subject import Subject

# With this remark, no runtime's output has the very bytes of an expected one, and `judge` can tell them apart.
_EXPECTED = "expected by rnn-conformance"


class Transcript(Subject, Observer):
    """`folder` gets the case's first model. A second one gets a folder beside it."""

    def __init__(self, like: OnnxTarget, folder: Path) -> None:
        super().__init__(OnnxTarget("corpus", self._load, like.exporter, like.opset))
        self._folder, self._script = folder, Script.model_construct()
        self._results: list[Any] = []  # of each call, which are empty until its truth is known
        self._output_names: list[list[str]] = []
        self._bounds: dict[int, tuple[float, float]] = {}  # the widest relative and absolute tolerance, by model

    def _load(self, path: str, example_inputs: list[np.ndarray]) -> Run:
        script, graph = self._script, (proto := onnx.load(path)).graph
        number, constants = len(script.models), {tensor.name for tensor in graph.initializer}
        names = [value.name for value in graph.input if value.name not in constants]
        folder = self._folder.with_name(self._folder.name + f".model{number + 1}" * bool(number))
        folder.mkdir()
        shutil.copyfile(path, folder / MODEL)
        for place, array in enumerate(example_inputs):
            write_tensor(folder / f"example_{place}.pb", array, names[place])
        native = any(node.op in ("RNN", "GRU", "LSTM") for node in from_onnx(proto).nodes)
        script.models.append(Model(folder=folder.name, inputs=len(example_inputs), native=native))
        script.steps.append(Step(do="load", of=number))
        self._output_names.append([value.name for value in graph.output])

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            data_set = sum(call.model == number for call in script.calls)
            script.steps.append(Step(do="call", of=len(script.calls)))
            script.calls.append(Call(model=number, data_set=data_set, dtype="float32", outputs=[]))
            for place, array in enumerate(arrays):
                write_tensor(self._file(script.calls[-1], f"input_{place}.pb"), array, names[place])
            return []

        return run

    def _file(self, call: Call, name: str) -> Path:
        return self._folder.parent / call.folder(self._script) / name

    def _number(self, results: Any) -> int | None:
        return next((number for number, other in enumerate(self._results) if other is results), None)

    def keep(self, model: Any, program: Program) -> Built:
        built = super().keep(model, program)
        built.observer = self
        return built

    def _missing_evidence(self, built: Built) -> str | None:
        """A hand-built node has no oracle for the further calls that give evidence."""
        return built.program.missing_evidence() if built.model is None else super()._missing_evidence(built)

    def returned(self, results: Any) -> None:
        self._results.append(results)

    def editing(self, results: Any, place: int) -> None:
        self._script.steps.append(Step.model_validate({"do": "edit", "of": self._number(results), "place": place}))

    def note_comparison(self, results: Any, truth: Expected) -> None:
        super().note_comparison(results, truth)
        number, steps = self._number(results), self._script.steps
        if number is None:  # made of earlier results, which must have lasted. An edit brings its own check
            steps += [Step(do="check", of=each) for each in range(len(self._results)) if steps[-1].do != "edit"]
            return
        steps.append(Step(do="check", of=number))
        if not results:
            ends = zip(leaves(truth.values), true_arrays(truth), strict=True)
            results.extend(end.to(getattr(torch, array.dtype), copy=True) for end, array in ends)
            self._write_truth(self._script.calls[number], results, truth)

    def _write_truth(self, call: Call, rounded: list[torch.Tensor], truth: Expected) -> None:
        exact = true_arrays(truth)
        names = [*truth.names, *(f"result {index}" for index in range(len(truth.names), len(exact)))]
        vars(call).update(dtype=dtype_name(truth.dtype), precision=truth.precision and dtype_name(truth.precision))
        for place, (array, name) in enumerate(zip(exact, self._output_names[call.model], strict=True)):
            shape = list(array.values.shape)
            terms = truth.sums[place].terms if place < len(truth.sums) else 1
            limits = {"growth": array.growth, "terms": terms, "own_scales": list(array.own_scales)}
            call.outputs.append(
                Output.model_validate({"name": names[place], "dtype": array.dtype, "shape": shape, **limits})
            )
            write_tensor(self._file(call, f"output_{place}.pb"), to_array(rounded[place]), name, _EXPECTED)
            self._widen_bounds(call.model, array, truth)
        np.save(self._file(call, EXACT), joined(exact))
        if call.data_set == 0 and self._judged and truth.oracle:
            rows = {
                name: joined(arrays) for name, arrays in mistaken_results(truth.oracle, self._judged.inputs).items()
            }
            if rows := {name: row for name, row in rows.items() if row.shape == joined(exact).shape}:
                self._script.models[call.model].mistakes = list(rows)
                np.save(self._file(call, MISTAKEN), np.stack(list(rows.values())))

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

    def close(self, case: Case) -> None:
        script = Script.model_validate({**self._script.model_dump(), "guards_inputs": "script" in case.axes})
        (self._folder / SCRIPT).write_text(script.model_dump_json() + "\n")
        for number, (relative, absolute) in self._bounds.items():
            folder = self._folder.with_name(script.models[number].folder)
            (folder / "data.json").write_text(json.dumps({"rtol": relative, "atol": absolute}) + "\n")
            lines = f"per_sample_tolerance:{absolute}\nrelative_per_sample_tolerance:{relative}\n"
            (folder / "config.txt").write_text(lines)
