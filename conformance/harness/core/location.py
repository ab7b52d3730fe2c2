"""Where an RNN's values first go wrong: the layer, the direction and the step, as far as the values prove it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.harness.core.compare import ELEMENT_FACTOR, FLOOR, Array, Tolerance, deviation, rms, told_apart
from conformance.harness.core.failure import Mismatch

DIRECTIONS = ("forward", "reverse")
# An error begins at a place only if it is so many times any before it. Otherwise it may have crept up.
_JUMP = 8
# Of an error in a state, at least this share is taken to last a step. Few units can all be shut, and keep nothing.
_LASTING, _FEWEST_UNITS = 0.2, 4
# The topics whose models call one RNN, once a call, and return its results as they are.
_ONE_RNN = ("rnn/values", "rnn/options", "rnn/packed", "rnn/dynamic", "rnn/programs", "operators/nodes")
_PLAIN_PROGRAM = {
    "before": ("none", "linear", "scaled", "view"),
    "structure": ("single",),
    "after": ("none", "residual", "final"),
    "drops": ("none", "idle"),
}
_OUTPUT, _STATES = ("output", "y"), {"h_n": "h", "h": "h", "y_h": "h", "c_n": "c", "c": "c", "y_c": "c"}


@dataclass(frozen=True)
class Location:
    keys: dict[str, int | str]  # of `layer`, `direction` and `step`, those that are known
    text: str


@dataclass(frozen=True)
class Values:
    """What a target gave, what is true, and each element's error as a share of its limit."""

    found: np.ndarray
    true: np.ndarray
    errors: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, found: np.ndarray, true: Array, tolerance: Tolerance) -> "Values":
        found, finite = found.astype(np.float64), np.isfinite(true.values)
        errors = np.zeros(found.shape)
        if finite.any():
            errors = deviation(found, true.values, finite, max(rms(true.values[finite]), FLOOR))[1]
        agree = (found == true.values) | (np.isnan(found) & np.isnan(true.values))
        errors = np.where(agree, 0, np.where(finite & np.isfinite(found), errors, np.inf))
        return cls(found, true.values, errors / (ELEMENT_FACTOR * tolerance.limit * true.growth * tolerance.eps))

    def __getitem__(self, index: Any) -> "Values":
        return Values(self.found[index], self.true[index], self.errors[index])

    @property
    def worst(self) -> float:
        return float(self.errors.max(initial=0))

    def told(self, name: str, axes: Sequence[str] = ("batch", "unit")) -> str:
        """Its worst element."""
        index = np.unravel_index(self.errors.argmax(), self.errors.shape)
        place = ", ".join(f"{axis} {at}" for axis, at in zip(axes, index, strict=True))
        found, true = told_apart(self.found[index].item(), self.true[index].item())
        return f"{name}[{place}] is {found}, expected {true}"


@dataclass(frozen=True)
class Sweep:
    """One direction of one layer. Its output is [step, batch, unit], and its final states [batch, unit]."""

    layer: int
    reverse: bool
    output: Values | None
    finals: Mapping[str, Values]

    @property
    def worst(self) -> float:
        return max((part.worst for part in (self.output, *self.finals.values()) if part), default=0)

    @property
    def keys(self) -> dict[str, int | str]:
        return {"layer": self.layer, "direction": DIRECTIONS[self.reverse]}

    @property
    def first_step(self) -> int | None:
        """In the order in which it takes them, as an index in time."""
        if not self.output:
            return None
        steps = range(len(self.output.errors))[:: -1 if self.reverse else 1]
        at = first_wrong([self.output[step].worst for step in steps])
        return None if at is None else steps[at]

    def located(self, keys: dict[str, int | str], within: str = "") -> Location:
        """With an element that shows it."""
        if self.output and (step := self.first_step) is not None:
            element = self.output[step].told("h")
        elif self.output and self.output.worst > 1:
            element = self.output.told("h", ("step", "batch", "unit"))
        else:
            name = max(self.finals, key=lambda name: self.finals[name].worst)
            element = self.finals[name].told(f"the final {name}")
        return Location(keys, f"first wrong at {in_words(keys)}{within}: {element}")


def in_words(keys: Mapping[str, int | str]) -> str:
    return ", ".join(f"{value} direction" if key == "direction" else f"{key} {value}" for key, value in keys.items())


def first_wrong(errors: Sequence[float]) -> int | None:
    """The first that is past its limit, if those before it are clearly right."""
    at = next((at for at, error in enumerate(errors) if error > 1), None)
    return at if at is not None and errors[at] > _JUMP * max(errors[:at], default=0) else None


def locate(mismatch: Mismatch, case: str, axes: Mapping[str, Any]) -> Location | None:
    """From a call's results alone: the last layer's output, and the final states of every layer and direction."""
    layers = _sweeps(mismatch, axes) if mismatch.fresh and _has_one_rnn(case, axes) else []
    depth = first_wrong([max(sweep.worst for sweep in layer) for layer in layers])
    if depth is None:
        return None
    sweeps, top = layers[depth], layers[-1]
    wrong = next(sweep for sweep in sweeps if sweep.worst > 1)
    alone = all(_is_right(other, wrong, axes) for other in sweeps if other is not wrong)
    # A lower layer may have written a wrong output, or forgotten an error by its end. That spoils both directions.
    keys = wrong.keys if not depth or (alone and len(sweeps) == 2) else {}
    if len(sweeps) == 1:
        keys["direction"] = DIRECTIONS[wrong.reverse]
    # The last layer passes an error on in the same step, unless the other direction has brought it there earlier.
    seen = top[sweeps.index(wrong) if len(top) > 1 else 0]
    passed_on = _shows_all(layers) and (len(top) == 1 or (alone and depth == len(layers) - 2))
    if keys and (wrong is seen or passed_on) and (step := seen.first_step) is not None:
        keys["step"] = step
    if keys:
        return wrong.located(keys)
    if wrong.output and wrong.output.worst > 1:
        return Location({}, wrong.output.told(f"the {DIRECTIONS[wrong.reverse]} output", ("step", "batch", "unit")))
    return None


def _has_one_rnn(case: str, axes: Mapping[str, Any]) -> bool:
    plain = all(axes.get(name, values[0]) in values for name, values in _PLAIN_PROGRAM.items())
    own_state = axes.get("state") not in ("handed", "kept")
    return case.rpartition("/")[0] in _ONE_RNN and plain and own_state and axes.get("module") in ("layers", "node")


def _shows_all(layers: Sequence[Sequence[Sweep]]) -> bool:
    """Whether no NaN, and no handful of shut units, can hide an error."""
    parts = [
        part.true for layer in layers for sweep in layer for part in (sweep.output, *sweep.finals.values()) if part
    ]
    return all(np.isfinite(part).all() and part.shape[-1] >= _FEWEST_UNITS for part in parts)


def _is_right(sweep: Sweep, wrong: Sweep, axes: Mapping[str, Any]) -> bool:
    """Whether it would show an error like the other's, had it made one at any step."""
    if sweep.worst > 1 or not _shows_all([[sweep]]):
        return False
    if sweep.output:
        return wrong.worst > _JUMP * sweep.worst
    lasting = _LASTING ** (axes.get("length", np.inf) - 1) if not axes.get("dynamic") else 0
    return lasting > 0 and min(wrong.worst, 1e12) * lasting > max(1, _JUMP * sweep.worst)


def _sweeps(mismatch: Mismatch, axes: Mapping[str, Any]) -> list[list[Sweep]]:
    """By layer and direction. There are none unless the results have the shapes that the axes imply."""
    check, count = mismatch.check, 1 + (axes["direction"] in ("bi", "bidirectional"))
    if not check or check.gradients or mismatch.failure.place is None:
        return []
    depth, output, finals = axes.get("layers", 1), None, {}
    for name, found, true in zip(check.names, mismatch.values.arrays, check.expected, strict=True):
        if (name := name.lower()) not in (*_OUTPUT, *_STATES):
            continue
        pair = [_arranged(each.values, name in _OUTPUT, count, axes) for each in (found, true)]
        if pair[0] is None or pair[1] is None or (name in _STATES and len(pair[1]) != depth * count):
            continue
        values = Values.of(pair[0], Array(pair[1], true.dtype, true.growth), check.tolerance)
        if name in _OUTPUT:
            output = values
        else:
            finals[_STATES[name]] = values
    if not finals and depth > 1:
        return []
    return [
        [
            Sweep(
                layer,
                bool(side) or axes["direction"] == "reverse",
                output[:, side] if output and layer == depth - 1 else None,
                {name: values[layer * count + side] for name, values in finals.items()},
            )
            for side in range(count)
        ]
        for layer in range(depth)
    ]


def _arranged(array: np.ndarray, is_output: bool, directions: int, axes: Mapping[str, Any]) -> np.ndarray | None:
    """An output as [step, direction, batch, unit], and a state as [layer and direction, batch, unit]."""
    if axes["module"] == "node":
        return np.moveaxis(array, 0, -2) if axes["layout"] else array
    if not axes["batched"]:
        array = array[:, None]
    if array.ndim != 3 or not array.size or (is_output and array.shape[2] % directions):
        return None
    if not is_output:
        return array
    array = array.swapaxes(0, 1) if axes["batch_first"] and axes["batched"] else array
    return array.reshape(*array.shape[:2], directions, -1).swapaxes(1, 2)
