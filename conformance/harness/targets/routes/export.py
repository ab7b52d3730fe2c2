"""Targets that start from `torch.export`."""

import io
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from conformance.harness.core.adapter import EXPORT_NEEDS, Run, checked_run
from conformance.harness.core.failure import stages
from conformance.harness.core.needs import Need
from conformance.harness.core.values import leaves
from conformance.harness.core.verdicts import Stage
from conformance.harness.pytorch import compat
from conformance.harness.targets.routes.arrays import flat_results
from conformance.harness.targets.routes.artifact import ArtifactRoute
from conformance.harness.targets.routes.base import STATE, Dims, Inputs, Program, Size
from conformance.harness.targets.routes.forms import handovers
from conformance.harness.targets.routes.graphs import from_program

Lower = Callable[..., Run]


def dynamic_shapes(dims: Dims) -> tuple[dict[int, Any], ...] | None:
    """`dims` as `torch.export` spells them."""
    if not any(dims):
        return None
    named = {name: Size.of(name).dim() for axes in dims for name in axes.values()}
    return tuple({axis: named[name] for axis, name in axes.items()} for axes in dims)


def _saved_and_loaded(program: Any) -> Any:
    stages.enter(Stage.VALIDATE)
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file)


@dataclass(frozen=True)
class Exported:
    """The artifact of these routes."""

    program: Any
    example: Inputs

    @cached_property
    def state(self) -> dict[str, tuple[Tensor, list[Any]]]:
        """The inputs after the example's, whose next values follow the results. Each has a first value and a shape.

        A size in that shape may be the place and the axis of the input that has it.
        """
        described = json.loads(self.program.graph_module.meta.get("custom", {}).get(STATE, "{}"))
        last = self.program.graph.find_nodes(op="placeholder")[-len(described) :]
        traced = (node.meta["val"] for node in last)
        return {
            name: (torch.tensor(each["start"], dtype=value.dtype, device=value.device), each["shape"])
            for (name, each), value in zip(described.items(), traced, strict=False)
        }

    def first_state(self, inputs: Inputs) -> list[Tensor]:
        return [
            start.expand([n if isinstance(n, int) else inputs[n[0]].shape[n[1]] for n in shape]).contiguous()
            for start, shape in self.state.values()
        ]

    def streamed(self, program: Program) -> Program:
        """Takes and gives the model's own tensors. Each call is fed the state that the last one gave."""
        state: list[Tensor] = []

        def call(*tensors: Tensor) -> Any:
            results = leaves(program(*tensors, *(state or self.first_state(tensors))))
            state[:] = [each.detach().clone() for each in results[-len(self.state) :]]
            return flat_results(results[: -len(self.state)])

        return replace(program, run=call, restart=state.clear) if self.state else program


class ExportRoute(ArtifactRoute[Exported]):
    """Export, check that the program holds the RNN, then `lower` it."""

    expresses = EXPORT_NEEDS
    warms_like = "export-core"
    keeps_nesting = True
    strict = False

    def lower(self, program: Any, inputs: Inputs) -> Program:
        raise NotImplementedError

    def export(self, model: nn.Module, inputs: Inputs, dims: Dims) -> Exported:
        with compat.allow_rnn():
            program = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes(dims), strict=self.strict)
        return Exported(program, inputs)

    def load(self, artifact: Exported) -> Program:
        graph = from_program(artifact.program)
        handovers.note(graph.handed())
        stages.enter(Stage.LOWER)
        example = *artifact.example, *artifact.first_state(artifact.example)
        program = artifact.streamed(self.lower(artifact.program, example))
        if not graph.captured:
            program.missing_evidence = lambda: "the exported program holds no RNN operator"
        return program


class Export(ExportRoute):
    """The program itself, after a round trip through a file."""

    expresses = ExportRoute.expresses | Need.GRADIENTS | Need.GRAPH | Need.ATEN_GRAPH

    def __init__(self, name: str, strict: bool = False) -> None:
        super().__init__(name)
        self.strict = strict

    def lower(self, program: Any, inputs: Inputs) -> Program:
        loaded = _saved_and_loaded(program)
        module = loaded.module()
        return Program(module, module, from_program(loaded))


class CoreExport(Export):
    expresses = ExportRoute.expresses | Need.GRADIENTS | Need.GRAPH

    def lower(self, program: Any, inputs: Inputs) -> Program:
        return super().lower(program.run_decompositions(), inputs)


class AotInductor(ExportRoute):
    def lower(self, program: Any, inputs: Inputs) -> Program:
        # Without its checks, a package reads past the end of a bad input, with no repeatable result. With them, it
        # refuses a dynamic size of 1, which it runs well by default. So they are on for static programs alone.
        checks = "0" if program.range_constraints else "1"
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, AOTI_RUNTIME_CHECK_INPUTS=checks):
            package = Path(folder, "model.pt2")
            compat.aoti_compile(program, package)
            loaded = compat.aoti_load(package)

        def run(*tensors: Tensor) -> Any:
            with mock.patch.dict(os.environ, AOTI_RUNTIME_CHECK_INPUTS=checks):  # the package reads it at each call
                return loaded(*tensors)

        return Program(run)

    def unavailable(self) -> str | None:
        return compat.missing_cpp_compiler()


class VendorExport(ExportRoute):
    def __init__(self, name: str, lower: Lower) -> None:
        super().__init__(name)
        self._lower = lower

    def lower(self, program: Any, inputs: Inputs) -> Program:
        run = checked_run(self._lower(program, inputs, **self.options), "lower(program, example_inputs)")
        return Program(lambda *tensors: flat_results(run(*tensors)))
