"""The recurrences as torch.nn documents them, in plain tensor arithmetic. None of torch's RNN code is called."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

State = tuple[Tensor, ...]  # (h,) or (h, c)


@dataclass(frozen=True)
class Weights:
    """The weights of one direction of one layer."""

    ih: Tensor
    hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    hr: Tensor | None = None


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = x @ weight.T
    return product if bias is None else product + bias


class Recurrence:
    """One RNN type: `kind` is tanh, relu, gru or lstm. Sequences are (length, batch, features)."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.relu_arguments: list[Tensor] | None = None  # kept while this is a list

    def sigmoid(self, x: Tensor) -> Tensor:
        return torch.sigmoid(x)

    def tanh(self, x: Tensor) -> Tensor:
        return torch.tanh(x)

    def relu(self, x: Tensor) -> Tensor:
        if self.relu_arguments is not None:
            self.relu_arguments.append(x)
        return torch.where(x <= 0, 0.0, x)

    def step(self, x: Tensor, state: State, weights: Weights) -> State:
        from_input = affine(x, weights.ih, weights.bias_ih)
        from_hidden = affine(state[0], weights.hh, weights.bias_hh)
        if self.kind == "gru":
            return self.gru(from_input, from_hidden, state[0])
        if self.kind == "lstm":
            h, c = self.lstm(from_input + from_hidden, state[1])
            return (h if weights.hr is None else h @ weights.hr.T, c)
        return ((self.tanh if self.kind == "tanh" else self.relu)(from_input + from_hidden),)

    def gru(self, from_input: Tensor, from_hidden: Tensor, h: Tensor) -> State:
        (input_r, input_z, input_n), (hidden_r, hidden_z, hidden_n) = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
        reset = self.sigmoid(input_r + hidden_r)
        update = self.sigmoid(input_z + hidden_z)
        new = self.tanh(input_n + reset * hidden_n)
        return ((1 - update) * new + update * h,)

    def lstm(self, gates: Tensor, c: Tensor) -> State:
        i, f, g, o = gates.chunk(4, -1)
        c = self.sigmoid(f) * c + self.sigmoid(i) * self.tanh(g)
        return (self.sigmoid(o) * self.tanh(c), c)

    def direction(
        self, x: Tensor, state: State, weights: Weights, reverse: bool, lengths: Tensor | None
    ) -> tuple[Tensor, State]:
        """One pass over the sequence. Past its own length, a sequence keeps its state."""
        outputs, steps = {}, x.unbind(0)
        running = None if lengths is None else (torch.arange(len(x))[:, None] < lengths).to(x.device)[..., None]
        for t in reversed(range(len(x))) if reverse else range(len(x)):
            stepped = self.step(steps[t], state, weights)
            if running is not None:
                if self.relu_arguments and self.kind == "relu":  # those of a sequence that has ended do not matter
                    self.relu_arguments[-1] = self.relu_arguments[-1][running[t, :, 0]]
                stepped = tuple(torch.where(running[t], new, old) for new, old in zip(stepped, state, strict=True))
            state = stepped
            outputs[t] = state[0]
        return torch.stack([outputs[t] for t in range(len(x))]), state

    def stack(
        self,
        x: Tensor,
        state: State,
        layers: list[list[Weights]],
        lengths: Tensor | None = None,
        between: Callable[[Tensor], Tensor] = lambda x: x,
    ) -> tuple[Tensor, State]:
        """Every layer and direction. States are (layers x directions, batch, width); `between` is the dropout."""
        finals: list[State] = []
        for depth, directions in enumerate(layers):
            source, outputs = between(x) if depth else x, []
            for reverse, weights in enumerate(directions):
                initial = tuple(part[len(finals)] for part in state)
                output, final = self.direction(source, initial, weights, bool(reverse), lengths)
                outputs.append(output)
                finals.append(final)
            x = torch.cat(outputs, -1)
        return x, tuple(torch.stack(parts) for parts in zip(*finals, strict=True))
