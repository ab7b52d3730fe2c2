"""A model that a target has built, as a requirement calls it. Each method is one step for the player."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.cases.grammar import UPDATE
from conformance.harness.cases.oracle import Oracle
from conformance.harness.core.errors import HarnessError
from conformance.harness.core.player import Player
from conformance.harness.core.trace import Backward, Call, Edit, Update
from conformance.harness.pytorch.tensors import replicas
from conformance.harness.targets.routes import profiling
from conformance.harness.targets.routes.base import Inputs
from conformance.harness.targets.routes.graphs import Graph
from conformance.harness.targets.routes.loaded import Loaded

Cotangents = Sequence[Tensor | None]


@dataclass
class MadeCall:
    """One call that returned."""

    inputs: Inputs  # as they were before it
    results: Any
    grad_mode: bool
    oracle: Oracle | None = None  # which its results were held to
    kernel_alone: bool = False  # whether it was seen that a bare kernel ran its RNNs, with no help from PyTorch


class Built:
    def __init__(self, player: Player, loaded: Loaded) -> None:
        self._player, self._place = player, len(player.steps) - 1
        self._loaded, self.model, self.program = loaded, loaded.model, loaded.program
        self.calls: list[MadeCall] = []
        self.differentiated = False

    @property
    def module(self) -> nn.Module:
        return self._loaded.module

    @property
    def calls_in_case(self) -> int:
        """Of this model and of any other."""
        return self._player.calls

    @property
    def graph(self) -> Graph:
        if self.program.graph is None:
            raise HarnessError("The case lacks a Need for a graph.")
        return self.program.graph

    def __call__(self, *inputs: Tensor, keeps_inputs: str | None = None) -> Any:
        __tracebackhide__ = True
        kept, step = replicas(inputs), Call(self._place, inputs, torch.is_grad_enabled(), keeps_inputs)
        if self.program.only_the_rnn:  # the profile of such a call costs less than another call
            results, work = profiling.arithmetic(lambda: self._player.play(step), only_the_rnn=True)
            self.calls.append(MadeCall(kept, results, step.grad, kernel_alone=not work))
        else:
            self.calls.append(MadeCall(kept, self._player.play(step), step.grad))
        return self.calls[-1].results

    def repeat(self, inputs: Inputs) -> Any:
        """A call that looks for a fallback, and is none of the requirement's."""
        return self._player.play(Call(self._place, inputs, torch.is_grad_enabled()), counted=False)

    def refuses(self, what: str, inputs: Inputs) -> None:
        """The verdict is `wrong` unless this call raises."""
        __tracebackhide__ = True
        self._player.play(Call(self._place, inputs, torch.is_grad_enabled(), refused=what))

    def gradients(
        self, results: Any, cotangents: Cotangents, names: Sequence[str], counted: bool = True, **options: bool
    ) -> tuple[Tensor, ...]:
        """The gradients of the named inputs and weights."""
        __tracebackhide__ = True
        self.differentiated = True
        first = {weight: name for name, weight in self.model.named_parameters()}
        every = self.model.named_parameters(remove_duplicate=False)
        tied = [(first[weight], name) for name, weight in every if first[weight] != name]
        return self._player.play(Backward(self._call_of(results), cotangents, names, options, tied), counted=counted)

    def edit(self, results: Any, place: int, context: str = "after a write to a result", inputs: bool = False) -> None:
        """Write to one of a call's results, which must change no other, and with `inputs` no input."""
        __tracebackhide__ = True
        self._player.play(Edit(self._call_of(results), place, context, inputs))

    def update(self) -> dict[str, Tensor]:
        """Change every weight in place, and return them by name."""
        return self._player.play(Update(self._place, UPDATE))

    def _call_of(self, results: Any) -> int:
        if (place := self._player.place_of(results)) is None:
            raise HarnessError("These results are not what a call returned.")
        return place
