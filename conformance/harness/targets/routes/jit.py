"""TorchScript, by tracing and by scripting."""

import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from conformance.harness.core.adapter import TORCHSCRIPT_NEEDS, Run, Target, load_file
from conformance.harness.core.failure import stages
from conformance.harness.core.needs import Need
from conformance.harness.core.verdicts import Stage
from conformance.harness.targets.routes.arrays import flat_results, to_array
from conformance.harness.targets.routes.base import Inputs, Program
from conformance.harness.targets.routes.forms import handovers
from conformance.harness.targets.routes.graphs import from_torchscript

_EITHER = Need.GRADIENTS | Need.TRAINING | Need.DYNAMIC | Need.MUTATION | Need.STRIDES | Need.GRAPH | Need.QUANTIZED


class TorchScript(Target):
    keeps_nesting = True

    def __init__(self, name: str, method: str) -> None:
        super().__init__(name)
        self.method = method
        # A scripted module keeps every branch of `forward`, so its graph does not show one call's operators.
        self.expresses = _EITHER | TORCHSCRIPT_NEEDS["trace"] | Need.ATEN_GRAPH if method == "trace" else _EITHER

    def unavailable(self) -> str | None:
        jit = getattr(torch, "jit", None)
        missing = [f"torch.jit.{name}" for name in (self.method, "save", "load") if not hasattr(jit, name)]
        return f"this torch has no {', '.join(missing)}" if missing else None

    def capture(self, model: nn.Module, inputs: Inputs) -> Any:
        return torch.jit.trace(model, inputs, check_trace=False) if self.method == "trace" else torch.jit.script(model)

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        stages.enter(Stage.CAPTURE)
        captured = self.capture(model, inputs)
        stages.enter(Stage.VALIDATE)
        file = io.BytesIO()
        torch.jit.save(captured, file)
        file.seek(0)
        module = torch.jit.load(file)
        graph = from_torchscript(module)
        handovers.note(graph.handed())
        return Program(module, module, graph, lambda: None if graph.computes else "the graph holds no RNN")


class VendorScript(TorchScript):
    """The vendor gets the saved file."""

    expresses = TORCHSCRIPT_NEEDS["script"]
    keeps_nesting = False
    first_stage = Stage.EXPORT

    def __init__(self, name: str, method: str, load: Callable[..., Run]) -> None:
        super().__init__(name, method)
        self.expresses, self.runtime, self.warms_like = TORCHSCRIPT_NEEDS[method], load, f"jit-{method}"

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        captured, folder = self.capture(model, inputs), tempfile.TemporaryDirectory()
        torch.jit.save(captured, path := Path(folder.name, "model.pt"))
        graph = from_torchscript(captured)
        handovers.note(graph.handed())
        stages.enter(Stage.LOWER)
        run = load_file(self.runtime, path, self.options, lambda: map(to_array, inputs))
        return Program(
            lambda *tensors, kept=folder: flat_results(run(*map(to_array, tensors))),
            missing_evidence=lambda: None if graph.computes else "the file holds no RNN",
        )
