"""A model that a target has built, as a requirement calls it: every exception becomes a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from conformance.harness.errors import HarnessError
from conformance.harness.results.outcome import in_target, require, stages
from conformance.harness.results.verdicts import Stage
from conformance.harness.spec.oracle import Oracle, differentiate, sources
from conformance.harness.spec.trees import copies, leaves
from conformance.harness.targets.base import Inputs, Program
from conformance.harness.targets.graphs import Graph

Cotangents = Sequence[Tensor | None]


@dataclass
class Call:
    """One call that returned."""

    inputs: Inputs  # as they were before it
    results: Any
    oracle: Oracle | None = None  # which its results were held to


class Built:
    def __init__(self, model: Any, program: Program) -> None:
        self.model, self.program = model, program
        self.calls: list[Call] = []
        self.differentiated = False
        self.before_call: Callable[[Inputs], None] = lambda inputs: None
        self.before_edit: Callable[[Any, int], None] = lambda results, place: None
        self.before_update: Callable[[], None] = lambda: None
        self.before_backward: Callable[[Any, Cotangents, Sequence[str]], None] = lambda *arguments: None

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
        kept = copies(inputs)
        self.before_call(kept)
        stages.step += 1
        self.calls.append(Call(kept, self.run(inputs)))
        return self.calls[-1].results

    def gradients(
        self, results: Any, inputs: Inputs, cotangents: Cotangents, names: Sequence[str], **options: bool
    ) -> tuple[Tensor, ...]:
        """The gradients of the named inputs and weights."""
        self.differentiated = True
        self.before_backward(results, cotangents, names)
        stages.step += 1
        return self.run_backward(results, inputs, cotangents, names, **options)

    def edit(self, results: Any, place: int) -> None:
        """Write to one of a call's results."""
        self.before_edit(results, place)
        leaves(results)[place].detach().add_(1)

    def update(self) -> dict[str, Tensor]:
        """Change every weight in place, and return them by name."""
        self.before_update()
        return {name: weight.detach().mul_(-0.9) for name, weight in self.module.named_parameters()}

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
