"""Every RNN type as a kernel in NumPy: rnn-conformance run --target examples/numpy_kernel.py:target"""

from typing import Any

import numpy as np

from conformance import kernel_target

Arrays = tuple[np.ndarray, ...]


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def gates_of(total: np.ndarray, count: int) -> np.ndarray:
    return total.reshape(len(total), count, total.shape[1] // count).swapaxes(0, 1)


def step(kind: str, from_input: np.ndarray, state: Arrays, weights: dict[str, Any]) -> Arrays:
    from_hidden = state[0] @ weights["weight_hh"].T + weights.get("bias_hh", 0)
    if kind == "gru":
        input_r, input_z, input_n = gates_of(from_input, 3)
        hidden_r, hidden_z, hidden_n = gates_of(from_hidden, 3)
        update = sigmoid(input_z + hidden_z)
        return ((1 - update) * np.tanh(input_n + sigmoid(input_r + hidden_r) * hidden_n) + update * state[0],)
    gates = from_input + from_hidden
    if kind != "lstm":
        return (np.tanh(gates) if kind == "tanh" else np.maximum(gates, 0),)
    i, f, g, o = gates_of(gates, 4)
    c = sigmoid(f) * state[1] + sigmoid(i) * np.tanh(g)
    h = sigmoid(o) * np.tanh(c)
    return h @ weights["weight_hr"].T if "weight_hr" in weights else h, c


@np.errstate(all="ignore")  # NaN and infinity are inputs like any other
def layer(kind: str, x: np.ndarray, state: Arrays, weights: dict[str, Any], lengths: Any, reverse: bool) -> Any:
    wide = np.float64 if x.dtype == np.float64 else np.float32
    weights = {name: weight.astype(wide) for name, weight in weights.items() if weight is not None}
    state = tuple(part.astype(wide) for part in state)
    from_input = x.astype(wide) @ weights["weight_ih"].T + weights.get("bias_ih", 0)
    output = np.empty((len(x), *state[0].shape), x.dtype)
    for t in reversed(range(len(x))) if reverse else range(len(x)):
        stepped = step(kind, from_input[t], state, weights)
        if lengths is not None:
            stepped = tuple(np.where((t < lengths)[:, None], *pair) for pair in zip(stepped, state, strict=True))
        state, output[t] = stepped, stepped[0]
    return output, tuple(part.astype(x.dtype) for part in state)


target = kernel_target("numpy", layer)
