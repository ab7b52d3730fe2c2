"""The forward and backward loops of one direction of one layer, written for as few operator calls a step as can be.

`inputs` is the input's product with its weights, for all steps at once. The forward loop saves the gates. The
backward loop first turns them into the factors by which a state's gradient gives theirs, also for all steps at once,
which leaves a step little more than one product.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

#: The width of what the forward loop saves for a step, in hidden sizes.
SAVED_WIDTH = {"tanh": 0, "relu": 0, "gru": 4, "lstm": 5}


@dataclass
class Layer:
    h: Tensor
    c: Tensor | None
    w_hh: Tensor
    w_hr: Tensor | None
    reverse: bool

    def steps(self, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
        """For each step in the order of the forward pass, that step of each tensor."""
        steps = list(zip(*(tensor.unbind() for tensor in tensors), strict=True))
        return steps[::-1] if self.reverse else steps

    def before(self, initial: Tensor, states: Tensor) -> Tensor:
        """For each step, the state that it started from."""
        return torch.cat([states[1:], initial[None]] if self.reverse else [initial[None], states[:-1]])

    def transposed_weight(self, length: int) -> Tensor:
        """A product is faster with its right side contiguous, which repays the copy after a few steps."""
        return self.w_hh.T.contiguous() if length > 4 else self.w_hh.T

    def weight_gradient(self, d_gates: Tensor, output: Tensor) -> Tensor:
        """One product over all steps. The step that started from the initial state is added apart, to save a copy."""
        first, later, earlier = (-1, slice(-1), slice(1, None)) if self.reverse else (0, slice(1, None), slice(-1))
        return (d_gates[first].T @ self.h).addmm_(d_gates[later].flatten(0, 1).T, output[earlier].flatten(0, 1))


def _parts(tensor: Tensor, count: int) -> Sequence[Tensor]:
    return tensor.unflatten(-1, (count, -1)).unbind(-2)


def plain_forward(layer: Layer, inputs: Tensor, saved: Tensor, output: Tensor, kind: str) -> None:
    h, weight, activate = layer.h, layer.transposed_weight(len(inputs)), getattr(Tensor, f"{kind}_")
    for (step,) in layer.steps(output.copy_(inputs)):
        h = activate(step.addmm_(h, weight))


def plain_backward(layer: Layer, output: Tensor, d_output: Tensor, kind: str) -> tuple[Tensor, Tensor]:
    # As in eager, a relu passes the gradient on wherever it is not known to be shut.
    d_gates = output.square().neg_().add_(1) if kind == "tanh" else (output <= 0).logical_not_().to(output.dtype)
    last = None
    for d_step, d_gate in layer.steps(d_output, d_gates)[::-1]:
        last = d_gate.mul_(d_step if last is None else torch.addmm(d_step, last, layer.w_hh))
    assert last is not None
    return d_gates, last @ layer.w_hh


def gru_forward(layer: Layer, inputs: Tensor, saved: Tensor, output: Tensor, bias_new: Tensor) -> None:
    """Saves, side by side: reset, update, the state's term of the new gate, and the new gate."""
    h, weight, size = layer.h, layer.transposed_weight(len(inputs)), layer.h.shape[-1]
    torch.cat([inputs[..., : 2 * size], bias_new.expand_as(output), inputs[..., 2 * size :]], -1, out=saved)
    views = (saved[..., : 3 * size], saved[..., : 2 * size], *_parts(saved, 4), output)
    for recurrent, sigmoids, reset, update, from_state, new, out in layer.steps(*views):
        recurrent.addmm_(h, weight)
        sigmoids.sigmoid_()
        h = torch.lerp(new.copy_(torch.addcmul(new, reset, from_state).tanh_()), h, update, out=out)


def gru_backward(layer: Layer, saved: Tensor, output: Tensor, d_output: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients come in the order of `saved`."""
    reset, update, from_state, new = _parts(saved, 4)
    d_gates = torch.empty_like(saved)
    d_reset, d_update, d_from_state, d_new = _parts(d_gates, 4)
    torch.ops.aten.tanh_backward(1 - update, new, grad_input=d_new)
    torch.mul(d_new, reset, out=d_from_state)
    torch.ops.aten.sigmoid_backward(d_new * from_state, reset, grad_input=d_reset)
    torch.ops.aten.sigmoid_backward(layer.before(layer.h, output).sub_(new), update, grad_input=d_update)
    size = layer.h.shape[-1]
    steps = layer.steps(d_output, update, d_gates.unflatten(-1, (4, size)).transpose(1, 2), d_gates[..., : 3 * size])[
        ::-1
    ]
    d_h = steps[0][0]
    d_earlier = [step[0] for step in steps[1:]] + [torch.zeros_like(d_h)]
    for (_, kept, factors, d_recurrent), d_out in zip(steps, d_earlier, strict=True):
        factors.mul_(d_h)
        d_h = torch.addcmul(d_out, d_h, kept).addmm_(d_recurrent, layer.w_hh)
    return d_gates, d_h


def lstm_forward(layer: Layer, inputs: Tensor, saved: Tensor, output: Tensor) -> Tensor:
    """Saves the four gates and the cell. Returns the last cell."""
    assert layer.c is not None
    h, c, weight, size = layer.h, layer.c, layer.transposed_weight(len(inputs)), layer.c.shape[-1]
    gates = saved[..., : 4 * size].copy_(inputs)
    for step, i, f, g, o, cell, out in layer.steps(gates, *_parts(saved, 5), output):
        step.addmm_(h, weight)
        candidate = g.clone().tanh_()
        step.sigmoid_()
        c = torch.mul(f, c, out=cell).addcmul_(i, g.copy_(candidate))
        if layer.w_hr is None:
            h = torch.mul(o, c.clone().tanh_(), out=out)
        else:
            h = torch.mm(c.clone().tanh_().mul_(o), layer.w_hr.T, out=out)
    return c.clone()


def lstm_backward(layer: Layer, saved: Tensor, d_output: Tensor, d_c: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the gates, of both initial states, and of the projection (empty without one)."""
    assert layer.c is not None
    i, f, g, o, cell = _parts(saved, 5)
    size, squashed = layer.c.shape[-1], cell.clone().tanh_()
    d_gates = saved.new_empty(*saved.shape[:2], 4 * size)
    d_i, d_f, d_g, d_o = _parts(d_gates, 4)
    torch.ops.aten.sigmoid_backward(g, i, grad_input=d_i)
    torch.ops.aten.sigmoid_backward(layer.before(layer.c, cell), f, grad_input=d_f)
    torch.ops.aten.tanh_backward(i, g, grad_input=d_g)
    torch.ops.aten.sigmoid_backward(squashed, o, grad_input=d_o)
    into_cell, d_hidden = torch.ops.aten.tanh_backward(o, squashed), d_output.clone()
    from_cell = d_gates.unflatten(-1, (4, size))[:, :, :3].transpose(1, 2)
    last = None
    for d_h, to_cell, forget, factors, d_out_gate, d_step in layer.steps(
        d_hidden, into_cell, f, from_cell, d_o, d_gates
    )[::-1]:
        if last is not None:
            d_h.addmm_(last, layer.w_hh)
        d_unprojected = d_h if layer.w_hr is None else d_h @ layer.w_hr
        d_c = torch.addcmul(d_c, d_unprojected, to_cell)
        d_out_gate.mul_(d_unprojected)
        factors.mul_(d_c)
        d_c, last = d_c.mul_(forget), d_step
    assert last is not None
    d_hr = saved.new_empty(0) if layer.w_hr is None else d_hidden.flatten(0, 1).T @ squashed.mul_(o).flatten(0, 1)
    return d_gates, last @ layer.w_hh, d_c, d_hr
