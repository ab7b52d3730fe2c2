"""ONNX's RNN, GRU and LSTM operators in float64, from the text of their specification.

Where the text is open, these readings hold. `clip` bounds what enters the gates, and not an LSTM's cell. `input_forget`
makes the forget gate 1 minus the input gate. Only an activation that has an alpha or a beta consumes one. Beyond a
sequence's length, Y is zero and the states stay as they are.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

Array = np.ndarray
Function = Callable[[Array], Array]
# Stands in for every activation: (index of the direction, index within it, name, function, input) -> output.
Around = Callable[[int, int, str, Function, Array], Array]

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_SHARED = ("X", "W", "R", "B", "sequence_lens", "initial_h")
INPUTS = {"RNN": _SHARED, "GRU": _SHARED, "LSTM": (*_SHARED, "initial_c", "P")}
OUTPUTS = {"RNN": ("Y", "Y_h"), "GRU": ("Y", "Y_h"), "LSTM": ("Y", "Y_h", "Y_c")}
DEFAULT_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
# For each pass over the sequence, whether it runs backwards.
PASSES = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class Activation(NamedTuple):
    formula: Callable[..., Array]
    defaults: Mapping[str, float | None]  # its parameters; None where ONNX has no operator to take a default from


ACTIVATIONS = {
    "Relu": Activation(lambda x: np.maximum(x, 0), {}),
    "Tanh": Activation(np.tanh, {}),
    "Sigmoid": Activation(lambda x: 1 / (1 + np.exp(-x)), {}),
    "Affine": Activation(lambda x, alpha, beta: alpha * x + beta, {"alpha": None, "beta": None}),
    "LeakyRelu": Activation(lambda x, alpha: np.where(x >= 0, x, alpha * x), {"alpha": 0.01}),
    "ThresholdedRelu": Activation(lambda x, alpha: np.where(x >= alpha, x, 0), {"alpha": 1.0}),
    "ScaledTanh": Activation(lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": None, "beta": None}),
    "HardSigmoid": Activation(lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), {"alpha": 0.2, "beta": 0.5}),
    "Elu": Activation(lambda x, alpha: np.where(x >= 0, x, alpha * np.expm1(x)), {"alpha": 1.0}),
    "Softsign": Activation(lambda x: x / (1 + np.abs(x)), {}),
    "Softplus": Activation(lambda x: np.logaddexp(0, x), {}),
}


class _Cell(NamedTuple):
    """One direction's weights and functions. A step takes X·Wᵀ + Wb and the states, and gives the new states."""

    r: Array
    r_bias: Array
    peepholes: Array | None
    functions: Sequence[Function]
    clip: float
    input_forget: bool
    linear_before_reset: bool

    def gate(self, function: int, total: Array) -> Array:
        return self.functions[function](np.clip(total, -self.clip, self.clip))

    def rnn(self, x: Array, h: Array) -> list[Array]:
        return [self.gate(0, x + h @ self.r.T + self.r_bias)]

    def gru(self, x: Array, h: Array) -> list[Array]:
        x_z, x_r, x_h = np.split(x, 3, axis=1)
        h_z, h_r, h_h = np.split(h @ self.r.T + self.r_bias, 3, axis=1)
        z, r, last = self.gate(0, x_z + h_z), self.gate(0, x_r + h_r), slice(2 * h.shape[1], None)
        recurrent = r * h_h if self.linear_before_reset else (r * h) @ self.r[last].T + self.r_bias[last]
        return [(1 - z) * self.gate(1, x_h + recurrent) + z * h]

    def lstm(self, x: Array, h: Array, c: Array) -> list[Array]:
        def peep(index: int, cell: Array) -> Array | float:
            return 0.0 if self.peepholes is None else np.split(self.peepholes, 3)[index] * cell

        to_i, to_o, to_f, to_c = np.split(x + h @ self.r.T + self.r_bias, 4, axis=1)
        i = self.gate(0, to_i + peep(0, c))
        f = 1 - i if self.input_forget else self.gate(0, to_f + peep(2, c))
        c = f * c + i * self.gate(1, to_c)
        return [self.gate(0, to_o + peep(1, c)) * self.functions[2](c), c]


def activation_functions(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Function]:
    supplies, functions = {"alpha": iter(alphas), "beta": iter(betas)}, list[Function]()
    for name in names:
        if name not in ACTIVATIONS:
            raise ValueError(f"{name!r} is none of the activations {', '.join(ACTIVATIONS)}")
        formula, defaults = ACTIVATIONS[name]
        values = {key: next(supplies[key], default) for key, default in defaults.items()}
        if None in values.values():
            raise ValueError(f"{name} has no default for its alpha and beta")
        functions.append(partial(formula, **values))
    return functions


def operand_shapes(
    operator: str, directions: int, layout: int, length: int, batch: int, features: int, hidden: int
) -> dict[str, tuple[int, ...]]:
    """The shape of every input and output."""
    rows = GATES[operator] * hidden
    state = (batch, directions, hidden) if layout else (directions, batch, hidden)
    return {
        "X": (batch, length, features) if layout else (length, batch, features),
        "W": (directions, rows, features),
        "R": (directions, rows, hidden),
        "B": (directions, 2 * rows),
        "sequence_lens": (batch,),
        "P": (directions, 3 * hidden),
        "Y": (batch, length, directions, hidden) if layout else (length, directions, batch, hidden),
        **dict.fromkeys(("initial_h", "initial_c", "Y_h", "Y_c"), state),
    }


def _completed(
    operator: str, operands: Mapping[str, Array | None], directions: int, layout: int, hidden: int | None
) -> dict[str, Array]:
    """The operands, checked, in float64 and layout 0, with the defaults of all but P."""
    given = {name: np.asarray(array, np.float64) for name, array in operands.items() if array is not None}
    if unknown := sorted(set(given) - set(INPUTS[operator])):
        raise ValueError(f"{operator} has no input {unknown[0]}")
    for name in "XWR":
        if name not in given or given[name].ndim != 3:
            raise ValueError(f"{operator} needs {name}, with 3 axes")
    length, batch, features = given["X"].swapaxes(0, layout).shape
    shapes = operand_shapes(operator, directions, layout, length, batch, features, hidden or given["R"].shape[2])
    for name, array in given.items():
        if array.shape != shapes[name]:
            raise ValueError(f"{operator}'s {name} has shape {array.shape}, but the node calls for {shapes[name]}")
    lengths = given.setdefault("sequence_lens", np.full(batch, length))
    if ((lengths < 0) | (lengths > length)).any():
        raise ValueError(f"{operator}'s sequence_lens must lie between 0 and {length}")
    given = {name: np.zeros(shapes[name]) for name in ("B", "initial_h", "initial_c")} | given
    return given | {name: given[name].swapaxes(0, layout) for name in ("X", "initial_h", "initial_c")}


@np.errstate(all="ignore")
def recurrence(
    operator: str,
    operands: Mapping[str, Array | None],
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] | None = None,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = np.inf,
    input_forget: int = 0,
    linear_before_reset: int = 0,
    around: Around | None = None,
) -> list[Array]:
    """All of a node's outputs, from inputs and attributes under ONNX's names. ValueError if they make no sense."""
    if direction not in PASSES or layout not in (0, 1):
        raise ValueError(f"{operator} cannot have direction {direction!r} and layout {layout}")
    passes, each = PASSES[direction], len(DEFAULT_ACTIVATIONS[operator])
    names = activations or DEFAULT_ACTIVATIONS[operator] * len(passes)
    # RNN's schema gives two as the default, whatever the direction.
    if len(names) != each * len(passes) and (operator, len(names)) != ("RNN", 2):
        raise ValueError(f"a {direction} {operator} needs {each * len(passes)} activations, not {len(names)}")
    functions = activation_functions(names, activation_alpha, activation_beta)
    if around:
        functions = [partial(around, *divmod(index, each), names[index], f) for index, f in enumerate(functions)]
    given = _completed(operator, operands, len(passes), layout, hidden_size)
    y, finals = np.zeros((len(given["X"]), *given["initial_h"].shape)), []
    for index, backwards in enumerate(passes):
        w_bias, r_bias = np.split(given["B"][index], 2)
        peepholes, own = given["P"][index] if "P" in given else None, functions[index * each :][:each]
        cell = _Cell(given["R"][index], r_bias, peepholes, own, clip, bool(input_forget), bool(linear_before_reset))
        step = {"RNN": cell.rnn, "GRU": cell.gru, "LSTM": cell.lstm}[operator]
        states = [given[name][index] for name in INPUTS[operator] if name.startswith("initial")]
        for time in range(len(y))[:: -1 if backwards else 1]:
            running = (time < given["sequence_lens"])[:, None]
            new = step(given["X"][time] @ given["W"][index].T + w_bias, *states)  # type: ignore[operator]
            states = [np.where(running, *pair) for pair in zip(new, states, strict=True)]
            y[time, index] = np.where(running, new[0], 0)
        finals.append(states)
    return [np.moveaxis(y, 2, 0) if layout else y, *(np.stack(parts, layout) for parts in zip(*finals, strict=True))]
