"""Kernels for a hand-built ONNX node: an honest one that rounds all that it can, and ones that ignore a feature."""

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

from conformance.harness.cases.onnx_equations import (
    ACTIVATIONS,
    DEFAULT_ACTIVATIONS,
    GATES,
    OUTPUTS,
    PASSES,
    activation_functions,
    recurrence,
)


def unpacked(model, call):
    """The operator, operands and attributes, as the file has them."""
    (node,) = model.graph.node
    operands = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    operands |= {value.name: array for value, array in zip(model.graph.input, call.inputs, strict=True)}
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes["direction"] = attributes.get("direction", b"forward").decode()
    usual = list(DEFAULT_ACTIVATIONS[node.op_type]) * len(operands["W"])
    attributes["activations"] = [name.decode() for name in attributes.get("activations", ())] or usual
    return node.op_type, operands, attributes


def share_of_limit(results, call):
    """The error by the rule of docs/scoring.md, where 1 is the limit."""
    dtype, shares = call.inputs[0].dtype, [0.0]
    limit = float(ml_dtypes.finfo(dtype).eps) * (4 if dtype.itemsize == 2 else 32)
    for name, wanted in call.expected.items():
        got = results[name]
        assert got.shape == wanted.shape
        if got.size:
            error, scale = np.abs(got.astype(float) - wanted), max(np.sqrt(np.mean(wanted**2)), 1 / 8)
            shares += [np.sqrt(np.mean(error**2)) / scale, (error / np.maximum(np.abs(wanted), scale)).max() / 4]
    return np.nan_to_num(shares, nan=np.inf).max() / limit


def honest(operator, operands, attributes, clips_cell=False):
    """One sequence at a time. Every product, sum and activation is rounded to the node's dtype."""
    dtype, layout, clip = operands["X"].dtype, attributes.get("layout", 0), attributes.get("clip", np.inf)
    wide, gates = np.float64 if dtype == np.float64 else np.float32, GATES[operator]
    x, (directions, _, hidden) = operands["X"].swapaxes(0, layout), operands["R"].shape
    lists = [attributes.get(key, ()) for key in ("activations", "activation_alpha", "activation_beta")]
    functions, each = activation_functions(*lists), len(DEFAULT_ACTIVATIONS[operator])
    y = np.zeros((len(x), directions, x.shape[1], hidden), dtype)
    hs, cs = (
        operands[name].swapaxes(0, layout).copy() if name in operands else np.zeros(y.shape[1:], dtype)
        for name in ("initial_h", "initial_c")
    )

    def affine(matrix, vector, bias):
        return (matrix.astype(wide) @ vector.astype(wide)).astype(dtype) + bias

    def act(direction, place, values):
        bound = clip if place < 2 or clips_cell else np.inf
        return functions[direction * each + place](values.astype(wide).clip(-bound, bound)).astype(dtype)

    for d, row in np.ndindex(y.shape[1:3]):
        w, r, one = (
            operands["W"][d].reshape(gates, hidden, -1),
            operands["R"][d].reshape(gates, hidden, -1),
            y.dtype.type(1),
        )
        w_bias, r_bias = (operands["B"][d] if "B" in operands else np.zeros(2 * w[..., 0].size, dtype)).reshape(
            2, gates, -1
        )
        p = operands["P"][d].reshape(3, -1) if "P" in operands else np.zeros((3, hidden), dtype)
        h, c, length = hs[d, row], cs[d, row], operands["sequence_lens"][row] if "sequence_lens" in operands else len(x)
        for time in range(length)[:: -1 if PASSES[attributes["direction"]][d] else 1]:
            given, kept = affine(w, x[time, row], w_bias), affine(r, h, r_bias)
            total = given + kept
            if operator == "RNN":
                h = act(d, 0, total[0])
            elif operator == "GRU":
                z, reset = act(d, 0, total[:2])
                linear = attributes.get("linear_before_reset")
                h = (one - z) * act(
                    d, 1, given[2] + (reset * kept[2] if linear else affine(r[2], reset * h, r_bias[2]))
                ) + z * h
            else:
                i = act(d, 0, total[0] + p[0] * c)
                f = one - i if attributes.get("input_forget") else act(d, 0, total[2] + p[2] * c)
                c = f * c + i * act(d, 1, total[3])
                h = act(d, 0, total[1] + p[1] * c) * act(d, 2, c)
            y[time, d, row] = h
        hs[d, row], cs[d, row] = h, c
    results = [np.moveaxis(y, 2, 0) if layout else y, hs.swapaxes(0, layout), cs.swapaxes(0, layout)]
    return dict(zip(OUTPUTS[operator], results, strict=False))


def faults(node, operands, attributes):
    """For each feature of the node, the changes to its operands and attributes that amount to getting it wrong."""
    names, each = attributes["activations"], len(DEFAULT_ACTIVATIONS[node.operator])
    for name in ("B", "initial_h", "initial_c", "P"):
        if name in operands:
            yield f"no {name}", {name: None}, {}
    yield "no R", {"R": np.zeros_like(operands["R"])}, {}
    if node.sequence_lens in ("ragged", "short"):
        yield "no lengths", {"sequence_lens": None}, {}
    if node.operator != "RNN":
        order = {"GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}[node.operator]
        parts = {name: np.split(operands[name], len(order), 1) for name in "WR"}
        yield "PyTorch's gate order", {name: np.hstack([parts[name][gate] for gate in order]) for name in "WR"}, {}
    if node.direction == "reverse":
        yield "forwards", {}, {"direction": "forward"}
    if node.direction == "bidirectional":
        yield "one direction's weights", {name: operands[name][[0, 0]] for name in "WR"}, {}
    if node.layout and node.size == "square" and node.dynamic == "none":
        yield "X in layout 0", {"X": operands["X"].swapaxes(0, 1)}, {}
    if node.clip != "absent":
        yield "no clip", {}, {"clip": np.inf}
    if node.input_forget:
        yield "no input_forget", {}, {"input_forget": 0}
    if node.operator == "GRU":
        yield "other linear_before_reset", {}, {"linear_before_reset": not node.linear_before_reset}
    if node.activation != "default":
        yield "no activations", {}, {"activations": None}
    if node.mixed:
        yield "one direction's activations", {}, {"activations": names[:each] * 2}
    if "activation_beta" in attributes:
        swapped = {"activation_alpha": attributes["activation_beta"], "activation_beta": attributes["activation_alpha"]}
        yield "alpha for beta", {}, swapped
    for key, default in ACTIVATIONS[node.activation].defaults.items() if node.alpha_beta else ():
        values = attributes.get(f"activation_{key}")
        if values:
            yield f"default {key}", {}, {f"activation_{key}": [default or 1.0] * len(values)}
        if values and node.direction == "bidirectional" and values[0] != values[1]:
            yield f"one direction's {key}", {}, {f"activation_{key}": values[:1] * 2}
        if not values:
            yield f"other default of {key}", {}, {f"activation_{key}": [default + 0.5] * 2}


def shares_with_faults(node, model, calls):
    shares = {}
    for call in calls:
        operator, operands, attributes = unpacked(model, call)
        for name, other_operands, other_attributes in faults(node, operands, attributes):
            results = recurrence(operator, operands | other_operands, **attributes | other_attributes)
            share = share_of_limit(dict(zip(OUTPUTS[operator], results, strict=True)), call)
            shares[name] = max(shares.get(name, 0), share)
    return shares
