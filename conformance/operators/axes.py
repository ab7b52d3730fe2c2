"""The sizes of a node, and which values of its axes go together."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from conformance.harness.cases.axes import NODE
from conformance.harness.cases.onnx_equations import ACTIVATIONS


class Size(NamedTuple):
    length: int
    batch: int
    features: int
    hidden: int


SIZES = {
    "small": Size(5, 3, 4, 6),
    "square": Size(4, 4, 4, 4),  # mistaking one axis for another raises no error
    "aligned": Size(4, 8, 16, 32),
    "long": Size(33, 2, 3, 5),
    "one-step": Size(1, 3, 4, 6),
    "one-row": Size(5, 1, 4, 6),
    "empty": Size(5, 0, 4, 6),
}

UNCLEAR = {
    ("clip", "cell"): "the specification does not say whether clip bounds an LSTM's cell",
    ("sequence_lens", "zero"): "the specification does not say what the final state of a sequence of no steps is",
    ("alpha_beta", "padded"): "the specification does not say what becomes of an alpha for an activation that has none",
    ("spelling", "no-hidden-size"): "the specification neither requires hidden_size nor gives it a default",
    ("size", "empty"): "the specification does not say whether a batch may be empty",
}
SCORED = {axis: [value for value in words if (axis, value) not in UNCLEAR] for axis, words in NODE.items()}


def parameters(activation: str) -> Mapping[str, float | None]:
    return {} if activation == "default" else ACTIVATIONS[activation].defaults


Test = Callable[..., bool]  # of the axes that its arguments name

APPLIES: dict[str, Test] = {
    "slot": lambda activation: activation != "default",
    "alpha_beta": lambda activation: bool(parameters(activation)),
    "mixed": lambda activation, direction: activation != "default" and direction == "bidirectional",
    "linear_before_reset": lambda operator: operator == "GRU",
    **dict.fromkeys(("input_forget", "peepholes", "initial_c", "y_c"), lambda operator: operator == "LSTM"),
}

_HALVES = ("float16", "bfloat16")
FORBIDDEN: dict[str, Test] = {
    # By the specification.
    "layout needs opset 14": lambda layout, opset: layout == 1 and opset < 14,
    "bfloat16 needs opset 22": lambda dtype, opset: dtype == "bfloat16" and opset < 22,
    "a node needs an output": lambda y, y_h, y_c: not (y or y_h or y_c),
    "an RNN has no gates": lambda operator, slot: operator == "RNN" and slot == "gates",
    "only an LSTM has an output activation": lambda operator, slot: operator != "LSTM" and slot == "output",
    "only an LSTM has a cell": lambda operator, clip: operator != "LSTM" and clip == "cell",
    "the activation has no defaults": lambda activation, alpha_beta: (
        alpha_beta == "default" and None in parameters(activation).values()
    ),
    "no other activation has defaults for both alpha and beta": lambda activation, alpha_beta, mixed: (
        activation == "HardSigmoid" and alpha_beta == "default" and mixed
    ),
    "a fixed state fixes the sizes": lambda initializers, dynamic: initializers == "all" and dynamic != "none",
    # A feature would have no effect.
    "that is the slot's default": lambda activation, slot: (
        activation == ("Sigmoid" if slot == "gates" else "Tanh") and slot is not None
    ),
    "there is no state to fix": lambda initializers, initial_h: initializers == "all" and not initial_h,
    "one step has no direction": lambda size, direction: size == "one-step" and direction == "reverse",
    "one step cannot be cut short": lambda size, sequence_lens: (
        size == "one-step" and sequence_lens not in ("absent", "full")
    ),
    "one step needs states": lambda size, initial_h, initial_c: size == "one-step" and False in (initial_h, initial_c),
    "one step's cell is blind to the output activation": lambda size, slot, y, y_h: (
        size == "one-step" and slot == "output" and not (y or y_h)
    ),
    "one row cannot be ragged": lambda size, sequence_lens: size == "one-row" and sequence_lens == "ragged",
    "many steps forget their start": lambda size, y: size == "long" and not y,
    "a cell seldom passes the threshold": lambda activation, slot: activation == "ThresholdedRelu" and slot == "output",
    "bfloat16's tolerance hides what a clipped activation leaves": lambda dtype, clip, activation: (
        dtype == "bfloat16" and clip == "gates" and activation != "default"
    ),
    "a half's tolerance hides what little passes that threshold": lambda activation, alpha_beta, dtype: (
        activation == "ThresholdedRelu" and alpha_beta == "default" and dtype in _HALVES
    ),
    "a half's tolerance hides what a final state keeps of its start": lambda dtype, y, size: (
        dtype in _HALVES and not y and size != "one-step"
    ),
    # No data would leave a single right answer within the tolerance.
    "the cell would reach the clip": lambda operator, clip, slot, size: (
        operator == "LSTM" and clip == "gates" and (slot in ("gates", "candidate") or size == "long")
    ),
    "gates outside 0 to 1 magnify rounding over many steps": lambda activation, slot, mixed, size: (
        slot == "gates" and size == "long" and (activation != "HardSigmoid" or mixed)
    ),
    "Softplus gates lie above 1 too often": lambda activation, slot, operator, size: (
        activation == "Softplus" and slot == "gates" and (operator == "LSTM" or size == "aligned")
    ),
    "a forget gate above 1 explodes": lambda activation, slot, mixed, input_forget: (
        slot == "gates" and input_forget and (activation != "HardSigmoid" or mixed)
    ),
    "too many values to keep from the threshold": lambda activation, slot, size: (
        activation == "ThresholdedRelu" and (slot == "gates" or size in ("aligned", "long"))
    ),
}


def ask(test: Test, row: Mapping[str, Any]) -> bool | None:
    """The test's answer, or None if the row lacks an axis that it reads."""
    names = test.__code__.co_varnames[: test.__code__.co_argcount]
    return bool(test(*(row[name] for name in names))) if all(name in row for name in names) else None


def objection(row: Mapping[str, Any]) -> str | None:
    """Why no node can have these values. The row may be partial."""
    for axis, test in APPLIES.items():
        if axis in row and ask(test, row) is (row[axis] is None):
            return f"{axis} needs a value" if row[axis] is None else f"{axis} does not apply"
    return next((reason for reason, test in FORBIDDEN.items() if ask(test, row)), None)
