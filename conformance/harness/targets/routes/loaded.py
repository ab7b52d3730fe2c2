"""An artifact on a route that takes tensors, as the player calls it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.core.adapter import Target, checked_run
from conformance.harness.core.failure import in_target, require
from conformance.harness.core.trace import Backward, Call, Load, Update
from conformance.harness.core.values import leaves
from conformance.harness.core.verdicts import Stage
from conformance.harness.pytorch.tensors import copies, differentiate, sources
from conformance.harness.targets.routes.arrays import as_tensors
from conformance.harness.targets.routes.artifact import ArtifactRoute
from conformance.harness.targets.routes.base import Program
from conformance.harness.targets.routes.compile import CompileTarget, Recorder
from conformance.harness.targets.routes.export import Exported
from conformance.harness.targets.routes.forms import Handed, handovers
from conformance.harness.targets.routes.graphs import onnx_operators
from conformance.harness.targets.routes.onnx import OnnxFile


@dataclass
class Loaded:
    program: Program
    model: Any = None  # if there was one

    @property
    def module(self) -> nn.Module:
        """The module that owns the weights in use."""
        return self.program.module or self.model

    def call(self, step: Call) -> Any:
        with torch.set_grad_enabled(step.grad):
            return _awaited(self.program(*step.inputs))

    def backward(self, step: Backward, call: Call, results: Any) -> tuple[Tensor, ...]:
        __tracebackhide__ = True
        wanted = sources(self.module, call.inputs)
        frozen = [name for name in step.sources if name not in wanted]
        require(not frozen, f"no gradient can reach {', '.join(frozen)}")
        ends = [end for end, cotangent in zip(leaves(results), step.cotangents, strict=True) if cotangent is not None]
        require(all(end.requires_grad for end in ends), "a result is detached from the inputs and weights")
        with in_target(Stage.RUN):
            found = differentiate(results, step.cotangents, wanted, **step.options)
            _awaited(list(found.values()))
        for first, other in step.tied:
            if first in found and other in found:
                found[first] = found[first] + found[other]
        return tuple(found[name] for name in step.sources)

    def update(self, step: Update) -> dict[str, Tensor]:
        return {name: weight.detach().mul_(step.factor) for name, weight in self.module.named_parameters()}


def load(
    target: Target,
    step: Load,
    recorder: Recorder | None = None,
    exported: Callable[[Any], object] = lambda artifact: None,
) -> Loaded:
    """`recorder` is for a step with `settings`. `exported` gets the artifact that a route makes of a module."""
    model = step.artifact

    def hand_over(artifact: Any) -> None:
        exported(artifact)
        if isinstance(artifact, OnnxFile):
            handovers.note(artifact.graph.handed(onnx_operators(model)))

    if isinstance(model, OnnxFile):
        handovers.note(model.graph.handed())
    if isinstance(model, OnnxFile | Exported):
        assert isinstance(target, ArtifactRoute)
        with in_target(Stage.LOWER):
            return Loaded(target.load(model))
    if step.settings is not None:
        assert isinstance(target, CompileTarget)
        return Loaded(target.compile(model, recorder or target.recorder(), **step.settings), model)
    before, example = {name: buffer.clone() for name, buffer in model.named_buffers()}, copies(step.example)
    with in_target(target.first_stage), torch.set_grad_enabled(step.grad):
        if isinstance(target, ArtifactRoute):
            run: Any = target.build_dynamic(model, example, step.dims, hand_over)
        else:
            run = target.build_dynamic(model, example, step.dims) if step.dims else target.build(model, example)
        program = run if isinstance(run, Program) else Program(checked_run(run, "build(model, inputs)"))
    if program.only_the_rnn:
        handovers.note(Handed.of(["layer"], steps=False))
    if not target.keeps_nesting:
        program = replace(program, run=lambda *tensors, run=program.run: as_tensors(run(*tensors)))
    with torch.no_grad():  # building may have run the model
        for name, buffer in [*model.named_buffers(), *(program.module or model).named_buffers()]:
            if name in before and buffer.shape == before[name].shape and not torch.equal(buffer, before[name]):
                buffer.copy_(before[name])
    return Loaded(program, model)


def _awaited(results: Any) -> Any:
    """A device works ahead of us, and reports an error only when a result is read."""
    for result in leaves(results):
        if isinstance(result, Tensor) and not result.is_meta:
            result.cpu()
    return results
