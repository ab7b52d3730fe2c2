"""Playing a generated program's script on a target, with every step held to the oracle."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from conformance.harness.cases.case import Case
from conformance.harness.cases.check import check_result
from conformance.harness.cases.grammar import TRANSFORMS, Recipe
from conformance.harness.cases.oracle import Expected, Oracle, Sum
from conformance.harness.cases.random_inputs import draw_inputs, draw_model, dynamic_axes, sizes_of
from conformance.harness.cases.relu_margin import away_from_kinks
from conformance.harness.cases.trees import copies, leaves
from conformance.harness.core.failure import require, skip
from conformance.harness.targets.built import Built
from conformance.harness.targets.checks import check_call, draw_cotangents
from conformance.harness.targets.routes.base import Inputs
from conformance.harness.targets.subject import Subject

# An activation that is right to the last place has a second derivative that is less so.
_SECOND_DERIVATIVE = 4


@dataclass
class _Live:
    """One of a program's models."""

    built: Built
    oracle: Oracle
    totals: dict[str, Tensor] = field(default_factory=dict)  # what its weights' `.grad` must hold


@dataclass
class _Pass:
    """A forward pass."""

    number: int
    live: _Live
    inputs: Inputs
    results: Any
    truth: Expected
    edited: bool = False


class ProgramRun:
    """Each public method is one action of a script. One that has nothing to act on does nothing."""

    def __init__(self, case: Case, target: Subject, recipe: Recipe) -> None:
        unusual = recipe.drops == "idle" or recipe.after == "residual" or recipe.derivative in ("second", "jvp")
        if unusual and recipe.derivative != "none" and recipe.module == "layers" and case.device.startswith("cuda"):
            raise skip("cuDNN has only a first, backward derivative, in training mode and of an unchanged output")
        self._case, self._target, self._recipe = case.but(config=recipe.config), target, recipe
        self._models: dict[int, _Live] = {}
        self._turn, self._sizes = 0, recipe.config
        self._passes: list[_Pass] = []
        self._waiting: list[_Pass] = []  # for their backward pass
        self._gradients: list[tuple[int, tuple[Tensor, ...], Expected]] = []

    def act(self, letter: str) -> None:
        __tracebackhide__ = True
        actions: dict[str, Callable[[], None]] = {
            "t": self.switch,
            "b": self.backward,
            "e": self.edit,
            "u": self.update,
            "v": self.validate,
        }
        with torch.set_grad_enabled(self._recipe.trains):
            actions[letter]() if letter in actions else self.call(letter)

    def _live(self) -> _Live:
        if self._turn not in self._models:
            case, recipe = self._case, self._recipe
            model = draw_model(case, recipe)
            derivatives = recipe.derivative in TRANSFORMS
            oracle = Oracle(model, names=recipe.output_names, derivatives=derivatives, sums=_sums(recipe))
            example = draw_inputs(case, recipe, sizes_of(recipe, "c"), None)
            built = self._target.build(model, example, dynamic_axes(recipe))
            self._models[self._turn] = _Live(built, oracle)
            if recipe.opens_plainly:
                check_call(built, oracle, draw_inputs(case, recipe, recipe.config, None), "on ordinary values")
        return self._models[self._turn]

    def switch(self) -> None:
        """Go on with the other of two models, which is built when first needed."""
        self._turn = 1 - self._turn

    def call(self, letter: str) -> None:
        """On new inputs. `f` keeps the last call's sizes, and starts from the states that it returned."""
        __tracebackhide__ = True
        recipe, live, number = self._recipe, self._live(), len(self._passes) + 1
        self._sizes = self._sizes if letter == "f" else sizes_of(recipe, letter)
        last = self._passes[-1] if letter == "f" and self._passes else None
        fed = dict(zip(recipe.output_names, leaves(last.results), strict=True)) if last else {}

        def draw() -> Inputs:
            drawn = zip(recipe.input_names, draw_inputs(self._case, recipe, self._sizes, number - 1), strict=True)
            return tuple(
                fed[name].detach().to(tensor.device).requires_grad_(recipe.trains) if name in fed else tensor
                for name, tensor in drawn
            )

        inputs = away_from_kinks(live.oracle, draw, recipe.config.dtype) if recipe.trains else draw()
        before, truth = copies(inputs), live.oracle(*inputs)
        results = live.built(*inputs)
        check_result(results, truth, f"call {number}")
        for name, now, then in zip(recipe.input_names, inputs, before, strict=True):
            require(
                torch.allclose(now, then, rtol=0, atol=0, equal_nan=True), f"call {number} wrote to its input {name}"
            )
        self._passes.append(_Pass(number, live, inputs, results, truth))
        self._waiting += self._passes[-1:] * recipe.trains

    def backward(self) -> None:
        """That of the oldest call that has had none."""
        __tracebackhide__ = True
        if not self._waiting:
            return
        done, accumulate = self._waiting.pop(0), self._recipe.derivative == "accumulate"
        live, cotangents = done.live, draw_cotangents(self._case, done.truth.values)
        if self._recipe.values == "strided":  # as the gradient of a sum is
            cotangents = [each if each is None else each[..., :1].expand_as(each) for each in cotangents]
        truth, names = live.oracle.gradients(done.inputs, cotangents), live.oracle.sources(done.inputs)
        found = live.built.gradients(done.results, done.inputs, cotangents, names, accumulate=accumulate)
        if accumulate:
            totals = {name: value + live.totals.get(name, 0) for name, value in zip(names, truth.values, strict=True)}
            live.totals = {name: total for name, total in totals.items() if not name.startswith("input ")}
            truth = replace(truth, values=tuple(totals.values()))
        else:
            self._gradients.append((done.number, found, truth))
        check_result(found, truth, f"the backward pass of call {done.number}")

    def _catch_up(self) -> None:
        while self._waiting:
            self.backward()

    def edit(self) -> None:
        """Write to each of the last call's results, which are the caller's to change, and share no memory."""
        __tracebackhide__ = True
        self._catch_up()
        if not self._passes or (done := self._passes[-1]).edited:
            return
        done.edited, truth = True, done.truth
        for place, name in enumerate(truth.names):
            done.live.built.edit(done.results, place)
            rest = replace(truth, values=truth.values[place + 1 :], names=truth.names[place + 1 :], oracle=None)
            check_result(
                tuple(leaves(done.results)[place + 1 :]), rest, f"after a write to {name} of call {done.number}"
            )

    def validate(self) -> None:
        """Between steps of training, a call that records no gradients."""
        __tracebackhide__ = True
        if self._recipe.trains:
            live, inputs = self._live(), draw_inputs(self._case, self._recipe, self._sizes, len(self._passes))
            with torch.no_grad():
                check_call(live.built, live.oracle, tuple(x.detach() for x in inputs), "in a call without gradients")

    def update(self) -> None:
        """Change the weights in place, as an optimizer does."""
        self._catch_up()
        if self._recipe.trains and (live := self._models.get(self._turn)):
            updated = live.built.update()
            with torch.no_grad():
                for name, weight in live.oracle.module.named_parameters():
                    weight.copy_(updated[name])

    def finish(self) -> None:
        """What earlier steps returned must have outlasted the later ones."""
        __tracebackhide__ = True
        with torch.enable_grad():
            self._catch_up()
        for done in self._passes if len(self._passes) > 1 else ():
            if not done.edited:
                check_result(done.results, done.truth, f"after later steps, the results of call {done.number}")
        for number, found, truth in self._gradients[:-1]:
            check_result(found, truth, f"after later steps, the gradients of call {number}")


def _sums(recipe: Recipe) -> tuple[Sum, Sum]:
    """A result adds up features. A weight's gradient also adds up every row of every step, one step at a time."""
    config = recipe.config
    width, steps = max(config.input_size, config.output_size), config.length * (1 + (recipe.structure == "shared"))
    return Sum(width, factor=_SECOND_DERIVATIVE if recipe.derivative == "second" else 1), Sum(
        max(width, steps * config.batch), steps
    )


def play(case: Case, target: Subject, recipe: Recipe) -> None:
    __tracebackhide__ = True
    player = ProgramRun(case, target, recipe)
    for letter in recipe.actions:
        player.act(letter)
    player.finish()
