"""Running a generated program's script on a target, with every step held to the oracle."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from conformance.harness.cases.case import Case
from conformance.harness.cases.check import check_result
from conformance.harness.cases.grammar import TRANSFORMS
from conformance.harness.cases.oracle import Expected, Oracle, Sum
from conformance.harness.cases.random_inputs import draw_inputs, draw_model, dynamic_axes, sizes_of
from conformance.harness.cases.recipe import Recipe
from conformance.harness.cases.relu_margin import away_from_kinks
from conformance.harness.cases.script import Action, Script
from conformance.harness.core.failure import skip
from conformance.harness.core.needs import Need
from conformance.harness.core.values import leaves
from conformance.harness.targets.built import Built
from conformance.harness.targets.checks import check_call, draw_cotangents
from conformance.harness.targets.routes.base import Inputs
from conformance.harness.targets.routes.graphs import expecting_rnn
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

    inputs: Inputs
    results: Any
    truth: Expected
    edited: bool = False


class ProgramRun:
    """Each private method takes one kind of action."""

    def __init__(self, case: Case, target: Subject, recipe: Recipe, keeps_inputs: bool = True) -> None:
        unusual = recipe.drops == "idle" or recipe.after == "residual" or recipe.derivative in ("second", "jvp")
        if unusual and recipe.derivative != "none" and recipe.module == "layers" and case.device.startswith("cuda"):
            raise skip("cuDNN has only a first, backward derivative, in training mode and of an unchanged output")
        self._case, self._target, self._recipe = case.but(config=recipe.config), target, recipe
        self._script, self._keeps_inputs = Script(recipe), keeps_inputs
        self._models: dict[int, _Live] = {}
        self._passes: dict[int, _Pass] = {}
        self._gradients: list[tuple[int, tuple[Tensor, ...], Expected]] = []

    def act(self, letter: str) -> None:
        __tracebackhide__ = True
        with torch.set_grad_enabled(self._recipe.trains), expecting_rnn(Need.ARITHMETIC not in self._recipe.needs):
            for action in self._script.act(letter):
                getattr(self, f"_{action.do}")(action)

    def finish(self) -> None:
        """What earlier steps returned must have outlasted the later ones."""
        __tracebackhide__ = True
        with torch.enable_grad():
            for action in self._script.backward_passes():
                self._backward(action)
        for number, done in self._passes.items() if len(self._passes) > 1 else ():
            if not done.edited:
                check_result(done.results, done.truth, f"after later steps, the results of call {number}")
        for number, found, truth in self._gradients[:-1]:
            check_result(found, truth, f"after later steps, the gradients of call {number}")

    def _build(self, action: Action) -> None:
        case, recipe = self._case, self._recipe
        model = draw_model(case, recipe)
        precision = torch.bfloat16 if recipe.row.get("autocast") else None
        oracle = Oracle(
            model, precision, recipe.output_names, derivatives=recipe.derivative in TRANSFORMS, sums=_sums(recipe)
        )
        built = self._target.build(model, draw_inputs(case, recipe, sizes_of(recipe, "c"), None), dynamic_axes(recipe))
        self._models[action.model] = _Live(built, oracle)
        if recipe.opens_plainly:
            check_call(built, oracle, draw_inputs(case, recipe, recipe.config, None), "on ordinary values")

    def _call(self, action: Action) -> None:
        __tracebackhide__ = True
        recipe, live, number = self._recipe, self._models[action.model], action.call
        fed = (
            dict(zip(recipe.output_names, leaves(self._passes[number - 1].results), strict=True))
            if action.feeds
            else {}
        )

        def draw() -> Inputs:
            drawn = zip(recipe.input_names, draw_inputs(self._case, recipe, action.sizes, number - 1), strict=True)
            return tuple(
                fed[name].detach().to(tensor.device).requires_grad_(recipe.trains) if name in fed else tensor
                for name, tensor in drawn
            )

        inputs = away_from_kinks(live.oracle, draw, recipe.config.dtype) if recipe.trains else draw()
        truth, results = (
            live.oracle(*inputs),
            live.built(*inputs, keeps_inputs=f"call {number}" if self._keeps_inputs else None),
        )
        check_result(results, truth, f"call {number}")
        self._passes[number] = _Pass(inputs, results, truth)

    def _backward(self, action: Action) -> None:
        __tracebackhide__ = True
        live, done, accumulate = (
            self._models[action.model],
            self._passes[action.call],
            self._recipe.derivative == "accumulate",
        )
        cotangents = draw_cotangents(self._case, done.truth.values)
        if self._recipe.values == "strided":  # as the gradient of a sum is
            cotangents = [each if each is None else each[..., :1].expand_as(each) for each in cotangents]
        truth, names = live.oracle.gradients(done.inputs, cotangents), live.oracle.sources(done.inputs)
        found = live.built.gradients(done.results, cotangents, names, accumulate=accumulate)
        if accumulate:
            totals = {name: value + live.totals.get(name, 0) for name, value in zip(names, truth.values, strict=True)}
            live.totals = {name: total for name, total in totals.items() if not name.startswith("input ")}
            truth = replace(truth, values=tuple(totals.values()))
        else:
            self._gradients.append((action.call, found, truth))
        check_result(found, truth, f"the backward pass of call {action.call}")

    def _edit(self, action: Action) -> None:
        """The results are the caller's to change, and share no memory."""
        __tracebackhide__ = True
        done = self._passes[action.call]
        done.edited = True
        for place, name in enumerate(done.truth.names):
            self._models[action.model].built.edit(done.results, place, f"after a write to {name} of call {action.call}")

    def _evaluate(self, action: Action) -> None:
        __tracebackhide__ = True
        live, inputs = self._models[action.model], draw_inputs(self._case, self._recipe, action.sizes, action.call)
        with torch.no_grad():
            check_call(live.built, live.oracle, tuple(x.detach() for x in inputs), "in a call without gradients")

    def _update(self, action: Action) -> None:
        live = self._models[action.model]
        updated = live.built.update()
        with torch.no_grad():
            for name, weight in live.oracle.module.named_parameters():
                weight.copy_(updated[name])


def _sums(recipe: Recipe) -> tuple[Sum, Sum]:
    """A result adds up features. A weight's gradient also adds up every row of every step, one step at a time."""
    config = recipe.config
    width, steps = max(config.input_size, config.output_size), config.length * (1 + (recipe.structure == "shared"))
    return Sum(width, factor=_SECOND_DERIVATIVE if recipe.derivative == "second" else 1), Sum(
        max(width, steps * config.batch), steps
    )


def play(case: Case, target: Subject, recipe: Recipe, keeps_inputs: bool = False) -> None:
    """With `keeps_inputs`, a call that writes to an input is wrong."""
    __tracebackhide__ = True
    run = ProgramRun(case, target, recipe, keeps_inputs)
    for letter in recipe.actions:
        run.act(letter)
    run.finish()
