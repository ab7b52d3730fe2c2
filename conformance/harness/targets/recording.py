"""A subject that saves what a case does to a target, before each step, so that a crash loses nothing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from conformance.harness.cases.check import tolerance, true_arrays
from conformance.harness.cases.grammar import UPDATE
from conformance.harness.cases.oracle import Expected
from conformance.harness.cases.source import save_model
from conformance.harness.cases.trees import copies, replicas
from conformance.harness.targets.built import Built, Cotangents, Observer
from conformance.harness.targets.routes.base import Dims, Inputs, Program, Size, Target
from conformance.harness.targets.routes.onnx import OnnxFile
from conformance.harness.targets.subject import Subject

_FILES = ("model.pt", "model_source.py", "model.onnx", "program.pt2")


class _Record(Observer):
    """The steps on one build, and the truth about each that had one. `save` is told of every change."""

    def __init__(self, example: Inputs, dims: Dims, save: Callable[["_Record"], None]) -> None:
        self.steps: list[dict[str, Any]] = []
        self.data = {
            "example": copies(example),
            "dims": [{axis: str(name) for axis, name in axes.items()} for axes in dims],
            "sizes": {str(name): vars(Size.of(name)) for axes in dims for name in axes.values()},
            "steps": self.steps,
            "grad": torch.is_grad_enabled(),
        }
        self.files: dict[str, bytes] = {}  # its model and artifact, while another build has the folder
        self._returned: dict[int, Any] = {}  # the results of each step that returned, by its place
        self._save = save

    def _add(self, **step: Any) -> None:
        self.steps.append({**step, "grad": torch.is_grad_enabled()})
        self._save(self)

    def _place_of(self, results: Any) -> int | None:
        return next((place for place in reversed(self._returned) if self._returned[place] is results), None)

    def calling(self, inputs: Inputs) -> None:
        if self.steps and "inputs" in self.steps[-1] and len(self.steps) - 1 not in self._returned:
            self.steps.pop()  # it was refused, as the requirement wanted
        self._add(inputs=replicas(inputs))

    def differentiating(self, results: Any, cotangents: Cotangents, names: Sequence[str], accumulate: bool) -> None:
        self._add(call=self._place_of(results), cotangents=list(cotangents), sources=list(names), accumulate=accumulate)

    def returned(self, results: Any) -> None:
        self._returned[len(self.steps) - 1] = results

    def editing(self, results: Any, place: int) -> None:
        self._add(edit=self._place_of(results), result=place)

    def updating(self) -> None:
        self._add(update=UPDATE)

    def note(self, results: Any, truth: Expected) -> None:
        if (place := self._place_of(results)) is not None:
            wanted = [
                (torch.tensor(array.values), array.dtype, array.growth, list(map(tuple, array.own_scales)))
                for array in true_arrays(truth)
            ]
            limits = asdict(tolerance(truth.dtype, truth.precision, truth.gradients))
            self.steps[place].update(expected=wanted, tolerance=limits)
            self._save(self)


class RecordingSubject(Subject):
    """Its folder always holds the build that was last acted on."""

    def __init__(self, target: Target, folder: Path, save: Callable[[Any, Path], None] = save_model) -> None:
        super().__init__(target)
        self._folder, self._save_model = folder, save
        self._records: list[_Record] = []
        self._shown: _Record | None = None
        self._building = False

    def _show(self, record: _Record) -> None:
        if record is not self._shown:
            for file in (file for name in _FILES if (file := self._folder / name).exists()):
                if self._shown:
                    self._shown.files[file.name] = file.read_bytes()
                file.unlink()
            for name, data in record.files.items():
                (self._folder / name).write_bytes(data)
            self._shown = record
        torch.save(record.data, self._folder / "data.pt")

    def _start(self, model: Any, example: Inputs, dims: Dims) -> None:
        self._records.append(_Record(example, dims, self._show))
        self._show(self._records[-1])
        self._building = True
        with suppress(Exception):  # the exported file may be enough
            self._save_model(model, self._folder)

    def build(self, model: nn.Module, inputs: Inputs, dynamic: Dims = ()) -> Built:
        self._start(model, inputs, dynamic)
        return super().build(model, inputs, dynamic)

    def load(self, artifact: OnnxFile, device: str = "cpu") -> Built:
        self._start(None, tuple(artifact.example), ())
        artifact.save(self._folder)
        return super().load(artifact, device)

    def keep(self, model: Any, program: Program) -> Built:
        if not self._building:  # a compiler's, which has no example
            self._start(model, (), ())
        built, self._building = super().keep(model, program), False
        built.observer = self._records[-1]
        return built

    def note_comparison(self, results: Any, truth: Expected) -> None:
        super().note_comparison(results, truth)
        for record in self._records:
            record.note(results, truth)
