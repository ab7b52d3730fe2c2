"""A node's data: drawn until rounding cannot move the answer far, and every reading of `clip` gives the same one."""

from dataclasses import dataclass

import numpy as np

from conformance.harness.cases.onnx_equations import (
    ACTIVATIONS,
    OUTPUTS,
    PASSES,
    Around,
    Function,
    operand_shapes,
    recurrence,
)
from conformance.operators.attributes import CLIP, attributes_of, inputs_of, outputs_of
from conformance.operators.axes import SIZES, Size
from conformance.operators.nodes import Node

Arrays = dict[str, np.ndarray]
_WEIGHTS = ("W", "R", "B", "P")
# How far values stay from ThresholdedRelu's jump, and cells from the clip: several roundings of bfloat16.
_MARGIN = 0.05
# An activation's input beyond this shows a recurrence that feeds on itself.
_LARGEST = 4.0
# By bytes in a value: how many times a sequence may magnify an error. Halves have the tighter tolerance.
_MOST_GAIN = {2: 3.0, 4: 8.0, 8: 8.0}
_NUDGE, _PROBES = 1e-6, 3
_WEIGHT_DRAWS, _INPUT_DRAWS = 1000, 200


@dataclass(frozen=True)
class NodeCall:
    names: tuple[str, ...]  # of the graph's inputs, in order
    inputs: tuple[np.ndarray, ...]
    expected: Arrays  # the graph's outputs, in order, in float64


def draw(node: Node, rng: np.random.Generator) -> tuple[Arrays, list[NodeCall]]:
    """The initializers, and the calls. Every call has new values in all of the graph's inputs."""
    fixed = {"none": (), "weights": _WEIGHTS, "all": inputs_of(node)[1:]}[node.initializers]
    for _ in range(_WEIGHT_DRAWS):
        first = _operands(node, SIZES[node.size], rng)
        constants, calls = {name: array for name, array in first.items() if name in fixed}, []
        for size in _sizes(node):
            if not (call := _call(node, size, constants, rng)):
                break
            calls.append(call)
        else:
            return constants, calls
    raise RuntimeError(f"no draw of {node.label} has one right answer")


def _sizes(node: Node) -> list[Size]:
    size = SIZES[node.size]
    if node.dynamic == "none":
        return [size, size]
    lengths = [size.length] * 3 if node.dynamic == "batch" else [size.length, size.length + 2, 3 - (size.length < 3)]
    batches = [size.batch] * 3 if node.dynamic == "length" else [size.batch, size.batch + 2, 1 + (size.batch == 1)]
    return [size._replace(length=length, batch=batch) for length, batch in zip(lengths, batches, strict=True)]


def _lengths(kind: str, size: Size, rng: np.random.Generator) -> np.ndarray:
    """Unless they are full, they are sorted neither way where there are three."""
    if kind == "full":
        return np.full(size.batch, size.length, np.int32)
    longest = size.length - (kind == "short")
    lengths = rng.integers(1, max(longest, 2), size.batch, np.int32)
    lengths[:1] = 0 if kind == "zero" else 1
    lengths[size.batch // 2 :][:1] = longest
    return lengths


def _operands(node: Node, size: Size, rng: np.random.Generator) -> Arrays:
    import ml_dtypes

    dtype = ml_dtypes.bfloat16 if node.dtype == "bfloat16" else node.dtype
    shapes = operand_shapes(node.operator, len(PASSES[node.direction]), node.layout, *size)
    bounds = {
        "X": 1.5 if node.clip == "absent" else 5.0,
        "W": 1.5 / size.features**0.5,
        "R": 1.4 / size.hidden**0.5,
        "B": 0.4,
        "P": 1.0,
        "initial_h": 1.0,
        "initial_c": 4.0 if node.clip == "cell" else 1.0,
    }
    return {
        name: rng.uniform(-bounds[name], bounds[name], shapes[name]).astype(dtype)
        if name in bounds
        else _lengths(node.sequence_lens, size, rng)
        for name in inputs_of(node)
    }


def _call(node: Node, size: Size, constants: Arrays, rng: np.random.Generator) -> NodeCall | None:
    """The sequences of a batch do not meet, so only the unfit ones are drawn again."""
    operands = _operands(node, size, rng) | constants
    for _ in range(_INPUT_DRAWS if node.activation == "ThresholdedRelu" else _INPUT_DRAWS // 10):
        expected, unfit = _watched(node, operands, size.batch)
        if not unfit.any() and not (unfit := _touchy(node, operands, expected, size.batch, rng)).any():
            names = tuple(name for name in operands if name not in constants)
            return NodeCall(names, tuple(operands[name] for name in names), expected)
        rows = (unfit,) if node.layout else (slice(None), unfit)
        operands["X"][rows] = _operands(node, size, rng)["X"][rows]
    return None


def _outputs(node: Node, operands: Arrays, around: Around) -> Arrays:
    results = recurrence(node.operator, operands, around=around, **attributes_of(node))
    return {name: np.ascontiguousarray(results[OUTPUTS[node.operator].index(name)]) for name in outputs_of(node)}


def _watched(node: Node, operands: Arrays, batch: int) -> tuple[Arrays, np.ndarray]:
    """The outputs, and which sequences grow too large, or come near the clip or the jump."""
    unfit = np.zeros(batch, bool)
    # A node's activations with an alpha are one to a direction, and the list starts with their values.
    alphas = attributes_of(node).get("activation_alpha", [ACTIVATIONS["ThresholdedRelu"].defaults["alpha"]] * 2)

    def watch(direction: int, place: int, name: str, function: Function, x: np.ndarray) -> np.ndarray:
        bad = np.abs(x) > (CLIP - _MARGIN if node.clip == "gates" and place == 2 else _LARGEST)
        if name == "ThresholdedRelu":
            bad |= np.abs(x - alphas[direction]) < _MARGIN
        unfit[bad.any(1)] = True
        return function(x)

    return _outputs(node, operands, watch), unfit


def _touchy(node: Node, operands: Arrays, expected: Arrays, batch: int, rng: np.random.Generator) -> np.ndarray:
    """Which sequences magnify a small error in the input and output of every activation."""

    def nudge(direction: int, place: int, name: str, function: Function, x: np.ndarray) -> np.ndarray:
        before, after = rng.uniform(-_NUDGE, _NUDGE, (2, *x.shape))
        return function(x + before) * (1 + after)

    gains = np.zeros(batch)
    for _ in range(_PROBES if batch else 0):
        for name, got in _outputs(node, operands, nudge).items():
            scale = max(np.sqrt(np.mean(expected[name] ** 2)), 1 / 8)
            errors = np.moveaxis(got - expected[name], 0 if node.layout else -2, 0).reshape(batch, -1)
            gains = np.maximum(gains, np.sqrt(np.mean(errors**2, axis=1)) / scale / _NUDGE)
    return gains > _MOST_GAIN[operands["X"].itemsize]
