"""A whole RNN out of a vendor's kernel, which is one layer in one direction.

The arguments are checked as PyTorch checks them, since a kernel in C would read past a bad one. Nothing is copied that
need not be, so that a kernel which writes to an argument, or reuses a buffer, is seen to.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from conformance.harness.core.failure import Kind, failed
from conformance.harness.core.verdicts import Stage

Layer = Callable[..., Any]
Weights = Mapping[str, Any]
WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


@dataclass(frozen=True)
class KernelCall:
    """Copies of what a kernel got, and of the output and the states that it returned."""

    kind: str
    layer: int
    reverse: bool
    x: np.ndarray
    state: Sequence[np.ndarray]
    weights: Weights  # which are not copied
    lengths: np.ndarray | None
    returned: list[np.ndarray] = field(default_factory=list)


@dataclass
class LayerStack:
    layer: Layer
    kind: str
    weights: Sequence[Sequence[Weights]]  # by layer and direction
    dropout: float = 0
    calls: list[KernelCall] = field(default_factory=list)  # those that have returned

    def run(self, x: np.ndarray, state: Sequence[np.ndarray], lengths: np.ndarray | None = None) -> list[np.ndarray]:
        """The output, then the final states. States are [layers x directions, batch, features]."""
        self._check_arguments(x, state)
        finals: list[Sequence[np.ndarray]] = []
        for depth, directions in enumerate(self.weights):
            outputs = []
            if depth and self.dropout:
                kept = np.random.random(x.shape) >= self.dropout
                x = (x * (kept / ((1 - self.dropout) or 1))).astype(x.dtype)
            for reverse, weights in enumerate(directions):
                initial = tuple(np.ascontiguousarray(part[len(finals)]) for part in state)
                own = None if lengths is None else lengths.copy()
                call = KernelCall(self.kind, depth, bool(reverse), x.copy(), _copies(initial), weights, lengths)
                returned = self.layer(self.kind, np.ascontiguousarray(x), initial, dict(weights), own, bool(reverse))
                place = f"layer {depth}, {'reverse' if reverse else 'forward'} direction"
                output, *final = _checked(returned, x, initial, place)
                call.returned.extend(_copies([output, *final]))
                self.calls.append(call)
                outputs.append(output)
                finals.append(call.returned[1:])
            x = without_padding(np.concatenate(outputs, -1) if len(outputs) > 1 else outputs[0], lengths)
        return [x, *map(np.stack, zip(*finals, strict=True))]

    def _check_arguments(self, x: np.ndarray, state: Sequence[np.ndarray]) -> None:
        first = self.weights[0][0]
        rows, features = first["weight_ih"].shape
        if x.ndim != 3 or not len(x) or x.shape[2] != features:
            raise ValueError(f"the input has shape {x.shape}, but needs at least one step of {features} features")
        passes = sum(map(len, self.weights))
        widths = [first["weight_hh"].shape[1], rows // 4] if self.kind == "lstm" else [first["weight_hh"].shape[1]]
        if (shapes := [part.shape for part in state]) != (due := [(passes, x.shape[1], width) for width in widths]):
            raise ValueError(f"the states have shapes {shapes}, but need {due}")
        if any(part.dtype != first["weight_ih"].dtype for part in (x, *state)):
            raise TypeError(f"the input and the states need the weights' dtype, {first['weight_ih'].dtype}")


def _checked(returned: Any, x: np.ndarray, initial: Sequence[np.ndarray], place: str) -> list[np.ndarray]:
    """The output and the states, or else the verdict `wrong`."""
    names = ["output", "h", "c"][: 1 + len(initial)]
    pair = isinstance(returned, tuple | list) and len(returned) == 2 and isinstance(returned[1], tuple | list)
    parts = [returned[0], *returned[1]] if pair else []
    if len(parts) != len(names) or not all(isinstance(part, np.ndarray) for part in parts):
        due = f"(array, ({'array, array' if len(initial) == 2 else 'array,'}))"
        text = f"the kernel returned {_form(returned)}, expected {due} for output and ({', '.join(names[1:])})"
        raise failed(Kind.STRUCTURE, Stage.COMPARE, text, context=place)
    shapes = [(*x.shape[:2], initial[0].shape[1]), *(part.shape for part in initial)]
    for name, part, shape in zip(names, parts, shapes, strict=True):
        for kind, found, wanted in ((Kind.SHAPE, part.shape, shape), (Kind.DTYPE, part.dtype, x.dtype)):
            if found != wanted:
                text = f"the kernel's {name} has {kind} {found}, expected {wanted}"
                raise failed(kind, Stage.COMPARE, text, context=place, tensor=name)
    return parts


def _copies(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [array.copy() for array in arrays]


def _form(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_form, value))}{',' if len(value) == 1 else ''})"
    return "array" if isinstance(value, np.ndarray) else type(value).__name__


def _inside(lengths: np.ndarray, steps: int) -> np.ndarray:
    return np.arange(steps)[:, None] < lengths


def without_padding(steps: np.ndarray, lengths: np.ndarray | None) -> np.ndarray:
    """With zeros past each sequence's length."""
    if lengths is None:
        return steps
    return np.where(_inside(lengths, len(steps))[..., None], steps, np.zeros((), steps.dtype))


def padded_rows(rows: np.ndarray, batch_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A packed sequence as a batch that is padded with zeros, and its lengths."""
    lengths = _inside(batch_sizes, batch_sizes[0]).sum(1, dtype=np.int64)
    padded = np.zeros((len(batch_sizes), len(lengths), *rows.shape[1:]), rows.dtype)
    padded[_inside(lengths, len(padded))] = rows
    return padded, lengths


def packed_rows(padded: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return padded[_inside(lengths, len(padded))]
