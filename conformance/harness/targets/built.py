"""A model that a target has built, as a requirement calls it: every exception becomes a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.cases.grammar import UPDATE
from conformance.harness.cases.oracle import Oracle, differentiate, sources
from conformance.harness.cases.trees import leaves, replicas
from conformance.harness.core.errors import HarnessError
from conformance.harness.core.failure import in_target, require, stages
from conformance.harness.core.verdicts import Stage
from conformance.harness.targets.routes.base import Inputs, Program
from conformance.harness.targets.routes.graphs import Graph

Cotangents = Sequence[Tensor | None]


@dataclass
class MadeCall:
    """One call that returned."""

    inputs: Inputs  # as they were before it
    results: Any
    grad_mode: bool
    oracle: Oracle | None = None  # which its results were held to


class Observer:
    """Told of each step on a build before it is taken, and of what it returned. This one does nothing."""

    def calling(self, inputs: Inputs) -> None: ...

    def differentiating(self, results: Any, cotangents: Cotangents, names: Sequence[str], accumulate: bool) -> None: ...

    def returned(self, results: Any) -> None: ...

    def editing(self, results: Any, place: int) -> None: ...

    def updating(self) -> None: ...


class Built:
    def __init__(self, model: Any, program: Program) -> None:
        self.model, self.program = model, program
        self.calls: list[MadeCall] = []
        self.differentiated = False
        self.observer = Observer()

    @property
    def module(self) -> nn.Module:
        """The module that owns the weights in use."""
        return self.program.module or self.model

    @property
    def graph(self) -> Graph:
        if self.program.graph is None:
            raise HarnessError("The case lacks a Need for a graph.")
        return self.program.graph

    def __call__(self, *inputs: Tensor) -> Any:
        kept = replicas(inputs)
        self.observer.calling(kept)
        stages.step += 1
        self.calls.append(MadeCall(kept, self.run(inputs), torch.is_grad_enabled()))
        self.observer.returned(self.calls[-1].results)
        return self.calls[-1].results

    def gradients(
        self, results: Any, inputs: Inputs, cotangents: Cotangents, names: Sequence[str], **options: bool
    ) -> tuple[Tensor, ...]:
        """The gradients of the named inputs and weights."""
        self.differentiated = True
        self.observer.differentiating(results, cotangents, names, options.get("accumulate", False))
        stages.step += 1
        found = self.run_backward(results, inputs, cotangents, names, **options)
        self.observer.returned(found)
        return found

    def edit(self, results: Any, place: int) -> None:
        """Write to one of a call's results."""
        self.observer.editing(results, place)
        leaves(results)[place].detach().add_(1)

    def update(self) -> dict[str, Tensor]:
        """Change every weight in place, and return them by name."""
        self.observer.updating()
        return {name: weight.detach().mul_(UPDATE) for name, weight in self.module.named_parameters()}

    def run(self, inputs: Inputs) -> Any:
        """A call, with none of the bookkeeping."""
        with in_target(Stage.RUN):
            return _awaited(self.program(*inputs))

    def run_backward(
        self, results: Any, inputs: Inputs, cotangents: Cotangents, names: Sequence[str], **options: bool
    ) -> tuple[Tensor, ...]:
        wanted = sources(self.module, inputs)
        frozen = [name for name in names if name not in wanted]
        require(not frozen, f"no gradient can reach {', '.join(frozen)}")
        ends = [end for end, cotangent in zip(leaves(results), cotangents, strict=True) if cotangent is not None]
        require(all(end.requires_grad for end in ends), "a result is detached from the inputs and weights")
        with in_target(Stage.RUN):
            found = differentiate(results, cotangents, wanted, **options)
            _awaited(list(found.values()))
        # Saving a program turns a tied weight into one parameter for each of its names.
        weights = dict(self.model.named_parameters(remove_duplicate=False))
        for name, weight in weights.items():
            first = next(other for other in weights if weights[other] is weight)
            if name != first and name in found and first in found:
                found[first] = found[first] + found[name]
        return tuple(found[name] for name in names)


def _awaited(results: Any) -> Any:
    """A device works ahead of us, and reports an error only when a result is read."""
    for result in leaves(results):
        if isinstance(result, Tensor) and not result.is_meta:
            result.cpu()
    return results
