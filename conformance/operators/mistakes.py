"""Ways in which runtimes are known to misread a node, and its outputs under each."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from conformance.harness.cases.onnx_equations import DEFAULT_ACTIVATIONS, OUTPUTS, recurrence
from conformance.operators.attributes import attributes_of, outputs_of
from conformance.operators.nodes import Node
from conformance.operators.random_inputs import Arrays

# Its name, which completes "The results are those of ...", and what it changes of the operands and of the attributes.
Mistake = tuple[str, dict[str, Any], dict[str, Any]]
_IGNORED = {"B": "the bias", "sequence_lens": "the lengths", "P": "the peepholes"}
_PYTORCHS_ORDER = {"GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}  # where it has each of ONNX's gates


def mistaken_outputs(node: Node, operands: Arrays) -> dict[str, list[np.ndarray]]:
    attributes, found = attributes_of(node), {}
    for name, other_operands, other_attributes in _mistakes(node, operands, attributes):
        with suppress(ValueError):  # an activation may have no defaults
            results = recurrence(node.operator, operands | other_operands, **attributes | other_attributes)
            found[name] = [results[OUTPUTS[node.operator].index(output)] for output in outputs_of(node)]
    return found


def _mistakes(node: Node, operands: Arrays, attributes: dict[str, Any]) -> Iterator[Mistake]:
    for name, words in _IGNORED.items():
        if name in operands:
            yield f"ignoring {words}", {name: None}, {}
    if states := [name for name in operands if name.startswith("initial")]:
        yield "ignoring the initial state", dict.fromkeys(states), {}
    if "B" in operands:
        first_half = np.arange(operands["B"].shape[1]) < operands["B"].shape[1] // 2
        yield "losing the recurrent bias", {"B": operands["B"].astype(float) * first_half}, {}
    if order := _PYTORCHS_ORDER.get(node.operator):
        rows = np.arange(operands["R"].shape[1]).reshape(len(order), -1)[order].ravel()
        taken = {"W": rows, "R": rows, "B": np.concatenate([rows, rows + len(rows)])}
        weights = {name: operands[name][:, taken[name]] for name in taken if name in operands}
        yield "gates read in PyTorch's order", weights, {}
    if node.direction == "reverse":
        yield "running the reverse direction forwards", {}, {"direction": "forward"}
    if node.clip != "absent":
        yield "ignoring clip", {}, {"clip": np.inf}
    if node.input_forget:
        yield "ignoring input_forget", {}, {"input_forget": 0}
    if node.operator == "GRU":
        other = int(not node.linear_before_reset)
        yield f"taking linear_before_reset as {other}", {}, {"linear_before_reset": other}
    if node.activation != "default":
        yield "ignoring the activations", {}, {"activations": None}
    if node.mixed:
        forward = attributes["activations"][: len(DEFAULT_ACTIVATIONS[node.operator])]
        yield "the forward direction's activations in both", {}, {"activations": 2 * forward}
    if node.alpha_beta == "given":
        yield "ignoring alpha and beta", {}, {"activation_alpha": (), "activation_beta": ()}
    if node.alpha_beta == "default":
        yield "taking 0 for a default alpha and beta", {}, {"activation_alpha": [0] * 2, "activation_beta": [0] * 2}
