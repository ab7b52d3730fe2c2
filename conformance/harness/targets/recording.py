"""A subject that saves what a case does to a target, before each step, so that a crash loses nothing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from conformance.harness.spec.compare import tolerance, true_arrays
from conformance.harness.spec.oracle import Truth
from conformance.harness.spec.source import save_model
from conformance.harness.spec.trees import copies
from conformance.harness.targets.base import Dims, Inputs, Program, Target
from conformance.harness.targets.built import Built, Cotangents
from conformance.harness.targets.subject import Subject


class RecordingSubject(Subject):
    """Keeps the last model that was built, its calls and backward passes, and the truth about each that had one."""

    def __init__(self, target: Target, folder: Path) -> None:
        super().__init__(target)
        self._folder, self._model = folder, None

    def _start(self, model: Any, example: Inputs, dims: Dims) -> None:
        self._model = model
        self._steps: list[dict[str, Any]] = []
        self._returned: dict[int, Any] = {}  # the results of each step that returned, by its place among the steps
        self._data = {"example": copies(example), "dims": [dict(axes) for axes in dims], "steps": self._steps}
        for name in ("model.pt", "model.onnx", "program.pt2"):
            (self._folder / name).unlink(missing_ok=True)
        with suppress(Exception):  # the exported file may be enough
            save_model(model, self._folder)
        self._save()

    def _save(self) -> None:
        torch.save({**self._data, "grad": torch.is_grad_enabled()}, self._folder / "data.pt")

    def build(self, model: nn.Module, inputs: Inputs, dynamic: Dims = ()) -> Built:
        self._start(model, inputs, dynamic)
        return super().build(model, inputs, dynamic)

    def keep(self, model: Any, program: Program) -> Built:
        if model is not self._model:
            self._start(model, (), ())
        built, run = super().keep(model, program), program.run
        run_backward = built.run_backward

        def noting(*inputs: Any) -> Any:
            results = self._returned[len(self._steps) - 1] = run(*inputs)
            return results

        def noting_backward(*arguments: Any, **options: Any) -> Any:
            found = self._returned[len(self._steps) - 1] = run_backward(*arguments, **options)
            return found

        vars(built)["run_backward"] = noting_backward
        program.run, built.before_call, built.before_backward = noting, self._record_call, self._record_backward
        return built

    def _record_call(self, inputs: Inputs) -> None:
        if self._steps and "inputs" in self._steps[-1] and len(self._steps) - 1 not in self._returned:
            self._steps.pop()  # it was refused, as the requirement wanted
        self._steps.append({"inputs": copies(inputs)})
        self._save()

    def _place_of(self, results: Any) -> int | None:
        return next((place for place in reversed(self._returned) if self._returned[place] is results), None)

    def _record_backward(self, results: Any, cotangents: Cotangents, names: Sequence[str]) -> None:
        self._steps.append({"call": self._place_of(results), "cotangents": list(cotangents), "sources": list(names)})
        self._save()

    def note_comparison(self, results: Any, truth: Truth) -> None:
        super().note_comparison(results, truth)
        if (place := self._place_of(results)) is None:
            return
        wanted = true_arrays(truth)
        self._steps[place]["expected"] = [(torch.tensor(array.values), array.dtype, array.growth) for array in wanted]
        self._steps[place]["tolerance"] = asdict(tolerance(truth.dtype, truth.precision, truth.gradients))
        self._save()
