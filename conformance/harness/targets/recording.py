"""A subject that saves what a case does to a target, before each step, so that a crash loses nothing."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.spec.compare import ELEMENT_FACTOR, FLOOR, tolerance
from conformance.harness.spec.oracle import Oracle, Truth
from conformance.harness.spec.source import save_model
from conformance.harness.spec.trees import copies, leaves
from conformance.harness.targets.base import Dims, Inputs, Program, Target
from conformance.harness.targets.subject import Built, Subject


class RecordingSubject(Subject):
    """Keeps the last model that was built, and the calls to it."""

    def __init__(self, target: Target, folder: Path) -> None:
        super().__init__(target)
        self._folder, self._model = folder, None
        target.artifacts = folder

    def _start(self, model: Any, example: Inputs, dims: Dims) -> None:
        self._model = model
        self._data: dict[str, Any] = {"example": copies(example), "dims": [dict(axes) for axes in dims], "calls": []}
        self._data["grad"] = torch.is_grad_enabled()
        for name in ("model.pt", "model.onnx", "program.pt2"):
            (self._folder / name).unlink(missing_ok=True)
        with suppress(Exception):  # the exported file may be enough
            save_model(model, self._folder)
        torch.save(self._data, self._folder / "data.pt")
        self._oracle = None
        with suppress(Exception):
            self._oracle = Oracle(model)

    def build(self, model: nn.Module, inputs: Inputs, dynamic: Dims = ()) -> Built:
        self._start(model, inputs, dynamic)
        return super().build(model, inputs, dynamic)

    def keep(self, model: Any, program: Program) -> Built:
        if model is not self._model:
            self._start(model, (), ())
        built = super().keep(model, program)
        built.before_call, built.before_backward = self._record, self._record_backward
        return built

    def _record(self, inputs: Inputs) -> None:
        with suppress(Exception):  # the oracle has no answer for a bad input, or for random dropout
            assert self._oracle is not None
            self._data["calls"].append({"inputs": copies(inputs), **_as_data(self._oracle(*inputs))})
            torch.save(self._data, self._folder / "data.pt")

    def _record_backward(self, inputs: Inputs, cotangents: Sequence[Tensor | None]) -> None:
        with suppress(Exception):
            assert self._oracle is not None
            known = {"cotangents": list(cotangents), "sources": self._oracle.sources(inputs)}
            self._data["calls"][-1]["backward"] = {**known, **_as_data(self._oracle.gradients(inputs, cotangents))}
            torch.save(self._data, self._folder / "data.pt")


def _as_data(truth: Truth) -> dict[str, Any]:
    eps, limit = tolerance(truth)
    bounds = {"limit": eps * limit, "floor": FLOOR, "element_factor": ELEMENT_FACTOR}
    return {"expected": list(copies(leaves(truth.values))), "dtype": truth.dtype, **bounds}
