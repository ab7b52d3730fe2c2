"""One direction of one layer as PyTorch's own `scan`, for graphs that must run without this package."""

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan_op


def _step(
    kind: str, state: tuple[Tensor, ...], inputs: Tensor, w_hh: Tensor, extra: Tensor | None = None
) -> list[Tensor]:
    h = state[0]
    if kind == "gru":
        (x_reset, x_update, x_new), (h_reset, h_update, h_new) = inputs.chunk(3, 1), (h @ w_hh.T).chunk(3, 1)
        new = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * (h_new if extra is None else h_new + extra))
        return [new + torch.sigmoid(x_update + h_update) * (h - new)]
    gates = torch.addmm(inputs, h, w_hh.T)
    if kind != "lstm":
        return [getattr(torch, kind)(gates)]
    i, f, g, o = gates.chunk(4, 1)
    c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    h = o.sigmoid() * c.tanh()
    return [h if extra is None else h @ extra.T, c]


def scan_layer(
    kind: str, inputs: Tensor, h: Tensor, c: Tensor | None, w_hh: Tensor, extra: Tensor | None, reverse: bool
) -> tuple[Tensor, Tensor | None]:
    """Every step's h and the last c, from the arguments of `rnn_layer`."""
    # A scan's arguments and results must not share memory with one another.
    state = [part.clone(memory_format=torch.contiguous_format) for part in (h, c) if part is not None]
    weights = tuple(weight.clone() for weight in (w_hh, extra) if weight is not None)
    # Inductor can size the output only from symbols that the loop is given.
    sizes = [size for size in inputs.shape[1:2] if isinstance(size, torch.SymInt)]

    def combine(*arguments: Tensor) -> list[Tensor]:
        stepped = _step(kind, arguments[: len(state)], *arguments[len(state) : len(state) + 1 + len(weights)])
        # Nor may a result be one that the backward pass saves, as that of a tanh is.
        return [part.clone() for part in (*stepped, stepped[0])]

    *finals, output = scan_op(combine, state, [inputs.flip(0) if reverse else inputs], (*weights, *sizes))
    return output.flip(0) if reverse else output, None if c is None else finals[1]
