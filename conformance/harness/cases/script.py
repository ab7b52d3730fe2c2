"""The letters of a program's script as actions. Running a program and printing it both go by these.

`l`, `s` and `c` call the model at large, small and the example's sizes, and `f` feeds it the last call's states. `b` is
a backward pass, `e` an edit of the last results, `u` an update of the weights, `v` a call without gradients between
steps of training, and `t` a turn to the other of two models. `w` is an update with or without training, which only a
live module follows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from conformance.harness.cases.config import Config
from conformance.harness.cases.random_inputs import sizes_of
from conformance.harness.cases.recipe import Recipe


@dataclass(frozen=True)
class Action:
    """`evaluate` is a call without gradients. `edit` writes to each result of a call, and `update` to each weight."""

    do: Literal["build", "call", "evaluate", "backward", "edit", "update"]
    model: int  # 1 or 2
    call: int  # the one that it is or acts on, from 1. For any other action, how many have been made
    sizes: Config
    feeds: bool = False  # whether a call starts from the states that the last one returned


class Script:
    """It takes one letter at a time. A letter that has nothing to act on gives no action."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._sizes, self._model = recipe, recipe.config, 1
        self._built: set[int] = set()
        self._calls: list[Action] = []
        self._waiting: list[Action] = []  # for their backward pass
        self._edited = 0

    def whole(self) -> Iterator[Action]:
        for letter in self._recipe.actions:
            yield from self.act(letter)
        yield from self.backward_passes()

    def act(self, letter: str) -> Iterator[Action]:
        trains = self._recipe.trains
        if letter in "beuw":
            yield from self.backward_passes(1 if letter == "b" else None)
        if letter == "t":
            self._model = 3 - self._model
        elif letter == "e" and self._edited < len(self._calls):
            self._edited = len(self._calls)
            yield Action("edit", self._calls[-1].model, self._edited, self._sizes)
        elif (letter == "w" or (letter == "u" and trains)) and self._model in self._built:
            yield Action("update", self._model, len(self._calls), self._sizes)
        elif letter in "clsf" or (letter == "v" and trains):
            if self._model not in self._built:
                self._built.add(self._model)
                yield Action("build", self._model, len(self._calls), self._sizes)
            if letter == "v":
                yield Action("evaluate", self._model, len(self._calls), self._sizes)
                return
            self._sizes = self._sizes if letter == "f" else sizes_of(self._recipe, letter)
            call = Action("call", self._model, len(self._calls) + 1, self._sizes, letter == "f" and bool(self._calls))
            self._calls.append(call)
            self._waiting += [call] if trains else []
            yield call

    def backward_passes(self, most: int | None = None) -> Iterator[Action]:
        """Those of the calls that have had none, the oldest first."""
        due, self._waiting = self._waiting[:most], self._waiting[most:] if most else []
        return (Action("backward", call.model, call.call, call.sizes) for call in due)
