"""What a node's axes mean in ONNX's terms: its attributes, and the inputs and outputs that it has."""

from typing import Any

from conformance.harness.cases.onnx_equations import DEFAULT_ACTIVATIONS, INPUTS, OUTPUTS, PASSES
from conformance.operators.axes import SIZES, parameters
from conformance.operators.nodes import Node

CLIP = 1.25
# In the reverse direction of a mixed node. Each has the parameters of its key, so an RNN's values go one to each.
_PARTNERS = {
    "Relu": "Sigmoid",
    "Tanh": "Sigmoid",
    "Sigmoid": "Softsign",
    "Softsign": "Sigmoid",
    "Softplus": "Softsign",
    "LeakyRelu": "Elu",
    "Elu": "LeakyRelu",
    "ThresholdedRelu": "Elu",
    "Affine": "ScaledTanh",
    "ScaledTanh": "HardSigmoid",
    "HardSigmoid": "ScaledTanh",
}
# For the first direction and the second: far from each other and from the defaults, and exact in every dtype.
_VALUES = {
    "Affine": {"alpha": (0.5, 0.25), "beta": (0.125, 0.5)},
    "LeakyRelu": {"alpha": (0.375, 0.875)},
    "ThresholdedRelu": {"alpha": (0.375, 0.75)},
    "ScaledTanh": {"alpha": (0.5, 0.875), "beta": (1.5, 0.625)},
    "HardSigmoid": {"alpha": (0.5, 0.125), "beta": (0.25, 0.75)},
    "Elu": {"alpha": (0.25, 1.5)},
}


def attributes_of(node: Node) -> dict[str, Any]:
    plain: dict[str, Any] = {"direction": "forward", "layout": 0, "input_forget": 0, "linear_before_reset": 0}
    chosen = {name: type(value)(node.axes[name]) for name, value in plain.items() if name in node.axes}
    if node.opset < 14:
        del chosen["layout"]
    attributes = {name: value for name, value in chosen.items() if node.spelling == "explicit" or value != plain[name]}
    if node.spelling != "no-hidden-size":
        attributes["hidden_size"] = SIZES[node.size].hidden
    if node.clip != "absent":
        attributes["clip"] = CLIP
    if node.activation != "default" or node.spelling == "explicit":
        attributes |= _activations(node)
    return attributes


def _activations(node: Node) -> dict[str, list[Any]]:
    names: list[str] = []
    for index in range(len(PASSES[node.direction])):
        own = list(DEFAULT_ACTIVATIONS[node.operator])
        if node.slot:
            place = 0 if node.operator == "RNN" else ("gates", "candidate", "output").index(node.slot)
            own[place] = _PARTNERS[node.activation] if index and node.mixed else node.activation
        names += own
    lists: dict[str, list[Any]] = {"activations": names}
    for key in parameters(node.activation):
        if node.alpha_beta == "given":
            lists[f"activation_{key}"] = _for_both_readings(names, key)
        elif node.alpha_beta == "padded":
            lists[f"activation_{key}"] = [_VALUES[name][key][0] if name in _VALUES else 0.0 for name in names]
    return lists


def _for_both_readings(names: list[str], key: str) -> list[float]:
    """Alphas or betas that mean the same whether they go to the activations by position, or to those that take one.

    A direction's value stands both at the direction's index and at its activation's. Where the first direction's
    activation has index 1, the two directions must therefore share a value. No reading uses the zeros.
    """
    places = [place for place, name in enumerate(names) if key in parameters(name)]
    values: dict[int, float] = {}
    for index, place in enumerate(places):
        values[place] = values.setdefault(index, _VALUES[names[place]][key][index])
    return [values.get(place, 0.0) for place in range(places[-1] + 1)]


def inputs_of(node: Node) -> list[str]:
    present = {"B": node.bias, "sequence_lens": node.sequence_lens != "absent", "P": node.peepholes}
    return [name for name in INPUTS[node.operator] if (node.axes | present).get(name, True)]


def outputs_of(node: Node) -> list[str]:
    return [name for name in OUTPUTS[node.operator] if node.axes[name.lower()]]
