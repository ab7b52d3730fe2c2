"""Shrinking a program that fails, by taking its features away one at a time.

A feature is an axis that is not at its plain value, a size that is not the tiny one, or a script of its own.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from conformance.harness.cases.config import SIZE_FIELDS
from conformance.harness.cases.grammar import AXES, CALLS, SCRIPTS, SIZES
from conformance.harness.cases.recipe import Recipe

Features = dict[str, Any]
_PLAIN: Features = {
    **{name: values[0] for name, values in AXES.items() if name not in ("size", "script")},
    **dict(zip(SIZE_FIELDS, SIZES["tiny"], strict=True)),
    "actions": SCRIPTS["once"],
}
_WIDTHS = ("hidden_size", "projection")  # which go together, as one must be below the other
_LETTERS = {"u": "update", "w": "update", "e": "edit", "t": "other model"}


def features_of(recipe: Recipe) -> Features:
    given = {**recipe.config.axes, **recipe.row, "actions": recipe.actions}
    return {name: given[name] for name, plain in _PLAIN.items() if given.get(name, plain) != plain}


def program_with(features: Mapping[str, Any]) -> Recipe | None:
    """If the grammar has one."""
    row = {**_PLAIN, **features}
    sizes = {name: row[name] for name in SIZE_FIELDS if name != "projection" or row["type"] == "lstmp"}
    with suppress(ValueError):
        return Recipe.parse(Recipe.of({**row, "size": "tiny"}, row["actions"], **sizes).label)
    return None


def features_by_axes(axes: Mapping[str, Any]) -> Features:
    """Those of the program that comes closest to a case that was written by hand."""
    row = {name: value for name, value in axes.items() if value in AXES.get(name, ()) or name in SIZE_FIELDS}
    implied = {
        ("layout", "batchfirst"): axes.get("batch_first"),
        ("layout", "unbatched"): axes.get("batched") is False,
        ("input", "unsorted"): axes.get("input") == "packed",
        ("shapes", "dynamic"): axes.get("dynamic"),
        ("derivative", "backward"): axes.get("gradients"),
        ("drops", "idle"): axes.get("dropout") and axes.get("layers", 1) > 1,
        ("layers", max(AXES["layers"])): axes.get("layers", 1) > max(AXES["layers"]),
    }
    row |= {"actions": SCRIPTS[axes["script"]]} if axes.get("script") in SCRIPTS else {}
    row = dict(pair for pair, holds in implied.items() if holds) | row
    return {name: value for name, value in row.items() if _PLAIN.get(name, value) != value}


def history(actions: str) -> str | None:
    """What a script does before its last call, at most."""
    found = next((word for letter, word in _LETTERS.items() if letter in actions), None)
    return found or ("call" if sum(letter in f"{CALLS}v" for letter in actions) > 1 else None)


def _without(features: Features, names: Iterable[str]) -> Features:
    return {name: value for name, value in features.items() if name not in names}


def _masks(features: Features) -> list[str]:
    """Those whose removal adds something, and so may bring another bug to light."""
    return [name for name in features if name in ("type", "bias") or (name, features[name]) == ("state", "absent")]


class Shrinker:
    """`fails` says whether a program fails in the same way, and may raise to end the search. `features` then stand."""

    def __init__(self, features: Features, fails: Callable[[Recipe], bool]) -> None:
        self.features, self._fails = features, fails
        self.smallest: Recipe | None = None  # of those that were seen to fail
        self._tried: dict[str, bool] = {}

    def known_to_fail(self, recipe: Recipe) -> None:
        self._tried[recipe.label], self.smallest, self.features = True, recipe, features_of(recipe)

    def _would_fail(self, features: Features) -> Recipe | None:
        if (recipe := program_with(features)) and recipe.label not in self._tried:
            self._tried[recipe.label] = self._fails(recipe)
        return recipe if recipe and self._tried[recipe.label] else None

    def _take(self, features: Features) -> bool:
        if recipe := self._would_fail(features):
            self.features, self.smallest = features_of(recipe), recipe
        return bool(recipe)

    def _drop(self, *names: str) -> bool:
        return any(name in self.features for name in names) and self._take(_without(self.features, names))

    def strip(self) -> bool:
        """Leave only what the failure needs, and the features that may mask others. False if no program fails."""
        if self._take({name: self.features[name] for name in _masks(self.features)}):
            return True
        if not self._take(self.features):
            return False
        # The sizes and the script go first, which makes every later try quick.
        if not self._drop(*SIZE_FIELDS, "actions"):
            self._drop(*SIZE_FIELDS)
            self._drop("actions")
        self._drop("dtype")  # a half type's limits hide much
        apart = (*_masks(self.features), *_WIDTHS)
        waiting = [*((name,) for name in reversed(self.features) if name not in apart), _WIDTHS]
        # The grammar may keep a feature until another has gone.
        while names := next((each for each in waiting if program_with(_without(self.features, each))), None):
            waiting.remove(names)
            self._drop(*names)
        self._shorten_script()
        return True

    def _shorten_script(self) -> None:
        for place in reversed(range(len(self.features.get("actions", "")))):
            if actions := self.features.get("actions"):
                self._take(self.features | {"actions": actions[:place] + actions[place + 1 :] or _PLAIN["actions"]})

    def needed(self) -> Features:
        """After `strip`. A feature that may mask is tried alone, and never taken away."""
        masks = _masks(self.features)
        if masks and not self._would_fail(_without(self.features, masks)):
            masks = [name for name in masks if self._would_fail(_without(self.features, [name]))]
        return _without(self.features, masks)

    def minimize(self) -> None:
        """After `strip`: on to the plainest value of each axis, and the smallest of each size."""
        before = None
        while before != self.features:
            before = self.features
            for name in (name for name in before if name in AXES):
                plainer = AXES[name][: AXES[name].index(before[name])]
                any(self._take(self.features | {name: value}) for value in plainer)
            for name in ("length", "batch", "input_size", "projection", "hidden_size"):
                self._lower(name)

    def _lower(self, size: str) -> None:
        """A fault may need a power of two, or one more, so those come before the search by halves."""
        if size == "projection" and self.features.get("type") != "lstmp":
            return

        def now() -> Any:
            return self.features.get(size, _PLAIN[size])

        passing, trying = 0, 1
        while trying < now() and not self._take(self.features | {size: trying}):
            passing, trying = trying, 2 * (trying - 1) if trying & (trying - 1) else trying + 1
        while now() - passing > 1:
            if not self._take(self.features | {size: (middle := (now() + passing) // 2)}):
                passing = middle
