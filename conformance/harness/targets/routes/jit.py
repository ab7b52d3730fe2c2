"""TorchScript, by tracing and by scripting."""

import io

import torch
from torch import nn

from conformance.harness.core.adapter import Run, Target
from conformance.harness.core.failure import stages
from conformance.harness.core.needs import Need
from conformance.harness.core.verdicts import Stage
from conformance.harness.targets.routes.base import Inputs, Program
from conformance.harness.targets.routes.graphs import from_torchscript

_EITHER = Need.GRADIENTS | Need.TRAINING | Need.DYNAMIC | Need.MUTATION | Need.STRIDES | Need.GRAPH


class TorchScript(Target):
    keeps_nesting = True

    def __init__(self, name: str, method: str) -> None:
        super().__init__(name)
        self.method = method
        # A scripted module keeps every branch of `forward`, so its graph does not show one call's operators.
        self.expresses = _EITHER | Need.PYTHON | Need.ATEN_GRAPH if method == "trace" else _EITHER

    def unavailable(self) -> str | None:
        jit = getattr(torch, "jit", None)
        missing = [f"torch.jit.{name}" for name in (self.method, "save", "load") if not hasattr(jit, name)]
        return f"this torch has no {', '.join(missing)}" if missing else None

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        stages.enter(Stage.CAPTURE)
        captured = (
            torch.jit.trace(model, inputs, check_trace=False) if self.method == "trace" else torch.jit.script(model)
        )
        stages.enter(Stage.VALIDATE)
        file = io.BytesIO()
        torch.jit.save(captured, file)
        file.seek(0)
        module = torch.jit.load(file)
        graph = from_torchscript(module)
        return Program(module, module, graph, lambda: None if graph.computes else "the graph holds no RNN")
