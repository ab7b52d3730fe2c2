"""Targets that go through `torch.compile`."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from conformance.harness.core.adapter import COMPILE_NEEDS, Run, Target, checked_run
from conformance.harness.core.failure import stages
from conformance.harness.core.verdicts import Stage
from conformance.harness.pytorch import compat
from conformance.harness.targets.routes.base import Dims, Inputs, Program
from conformance.harness.targets.routes.forms import handovers
from conformance.harness.targets.routes.graphs import Graph, from_fx

Backend = str | Callable[..., Any]


class Recorder:
    """A back end that hands every graph on to the real one, and notes which graphs exist and which ones run."""

    __name__ = "recorder"

    def __init__(self, backend: Callable[..., Any]) -> None:
        self._backend = backend
        self.graphs: list[Graph] = []
        self.executed: list[Graph] = []
        self.on_graph: Callable[[GraphModule, list[Any]], None] = lambda module, example_inputs: None

    def __call__(self, module: GraphModule, example_inputs: list[Any]) -> Run:
        graph = from_fx(module)
        self.graphs.append(graph)
        self.on_graph(module, example_inputs)
        handovers.note(graph.handed())
        stages.enter(Stage.LOWER)
        compiled = checked_run(self._backend(module, example_inputs), "the back end")
        stages.enter(Stage.CAPTURE)

        def run(*arguments: Any) -> Any:
            stages.enter(Stage.RUN)
            self.executed.append(graph)
            return compiled(*arguments)

        return run


class CompileTarget(Target):
    expresses = COMPILE_NEEDS
    warms_like = "compile"
    keeps_nesting = True

    def __init__(self, name: str, backend: Backend, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(name)
        self.backend, self.options = backend, dict(options or {})

    def recorder(self) -> Recorder:
        return Recorder(compat.resolve_backend(self.backend, dict(self.options)))

    def compile(
        self, model: Run, recorder: Recorder, *, allow_rnn: bool = True, fullgraph: bool = True, evidence: bool = True
    ) -> Program:
        """Nothing is compiled until the first call. With `evidence`, every call must run a graph with an RNN."""
        compiled = torch.compile(model, backend=recorder, fullgraph=fullgraph)
        uncaptured = []

        def run(*inputs: Tensor) -> Any:
            stages.enter(Stage.CAPTURE)
            recorder.executed.clear()
            with compat.allow_rnn() if allow_rnn else nullcontext():
                results = compiled(*inputs)
            if evidence and not any(graph.captured for graph in recorder.executed):
                uncaptured.append("no compiled graph holds the RNN, so eager PyTorch ran it")
            return results

        return Program(run, missing_evidence=lambda: next(iter(uncaptured), None), may_break=not evidence)

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        recorder = self.recorder()
        program = self.compile(model, recorder)
        program(*inputs)
        program.graph = Graph([node for graph in recorder.graphs for node in graph.nodes])
        return program

    def build_dynamic(self, model: nn.Module, inputs: Inputs, dims: Dims) -> Run:
        for tensor, axes in zip(inputs, dims, strict=True):
            for axis in axes:
                compat.mark_dynamic(tensor, axis)
        return self.build(model, inputs)


class Inductor(CompileTarget):
    def unavailable(self) -> str | None:
        return compat.missing_cpp_compiler()
