"""One direction of one layer as PyTorch's own `scan`, for graphs that must run without this package.

Such a graph may be differentiated where no shim is on, so its form keeps `scan` from each of its silent faults:

- Before torch 2.16, Inductor's backward loop updates what it carries in place, in memory that the graph around it
  then reuses. Only an elementwise result can be written in place. So the loop is given no weight but matrices, whose
  gradients add up in a product. An nn.RNN carries its state's product with the weights, an LSTM both states as one
  tensor, and the gradient of a GRU's state has several uses.
- `scan` drops a forward-mode tangent if nothing requires a gradient, and its second derivative is wrong. `aten.copy`
  has no derivative of either mode, and raises. One stands beside each operand, and one in the backward loop.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan_op
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from conformance.shims.kernels.layer_operands import Operands

aten = torch.ops.aten


def _step(kind: str, state: Tensor, inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The next state, and the output. The weights are transposed, and a GRU's second input is its inner bias."""
    if kind == "gru":
        (x_reset, x_update, x_new), (h_reset, h_update, h_new) = inputs[0].chunk(3, 1), (state @ weights[0]).chunk(3, 1)
        new = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * sum(inputs[1:], h_new))
        h = new + torch.sigmoid(x_update + h_update) * (state - new)
        return h.clone(), h.clone()
    if kind == "lstm":
        h, c = state.split([weights[0].shape[0], weights[0].shape[1] // 4], 1)
        i, f, g, o = torch.addmm(inputs[0], h, weights[0]).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        h = h @ weights[1] if weights[1:] else h
        return torch.cat([h, c], 1), h.clone()
    h = getattr(torch, kind)(inputs[0] + state)
    return h @ weights[0], h.clone()  # a result may not be one that the backward pass saves, as a tanh's is


def _own(tensor: Tensor) -> Tensor:
    """A scan's arguments and results must not share memory with one another."""
    return tensor.clone(memory_format=torch.contiguous_format)


def _arguments(kind: str, operands: Operands, reverse: bool) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """Those of `_step`, with the inputs of all steps in the order in which they are taken."""
    inputs, h, c, w_hh, extra = operands
    state = torch.cat([h, c], 1) if c is not None else _own(h) if kind == "gru" else h @ w_hh.T
    sequences, weights = [inputs.flip(0) if reverse else inputs], [_own(w_hh.T)]
    if extra is not None and kind == "gru":
        sequences.append(_own(extra.expand(inputs.shape[0], -1)))
    elif extra is not None:
        weights.append(_own(extra.T))
    return state, sequences, weights


def unrolled_layer(kind: str, operands: Operands, reverse: bool, running: Tensor) -> tuple[Tensor, Tensor | None]:
    """As `scan_layer`, with every step recorded."""
    state, sequences, weights = _arguments(kind, operands, reverse)
    outputs = []
    for mask, *row in zip(running.flip(0) if reverse else running, *sequences, strict=True):
        new, output = _step(kind, state, row, weights)
        state = torch.where(mask, new, state)
        outputs.append(output)
    return _results(operands, state, torch.stack(outputs), reverse)


def _results(operands: Operands, last: Tensor, output: Tensor, reverse: bool) -> tuple[Tensor, Tensor | None]:
    return output.flip(0) if reverse else output, None if operands.c is None else last[:, operands.h.shape[1] :]


def scan_layer(
    kind: str, operands: Operands, reverse: bool, running: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Every step's h and the last c. Where `running`, of (length, batch, 1), is false, a state stays as it is."""
    first, sequences, weights = _arguments(kind, operands, reverse)
    carried, masks = [first], [] if running is None else [running.flip(0) if reverse else running]
    if V.aot_compilation is not True:  # nobody differentiates a package
        for operand in (*carried, *sequences, *weights):
            aten._assert_tensor_metadata(aten.copy(operand, operand), dtype=operand.dtype)
        carried.append(first.new_zeros(1))  # for `as_strided`, whose backward pass copies
    # Inductor can size the output only from symbols that the loop is given.
    sizes = [size for size in operands.inputs.shape[1:2] if isinstance(size, torch.SymInt)]

    def combine(*arguments: Tensor) -> list[Tensor]:
        (old, *idle), given = arguments[: len(carried)], arguments[len(carried) + len(masks) :]
        state, output = _step(kind, old, given[: len(sequences)], given[len(sequences) :][: len(weights)])
        state = torch.where(arguments[len(carried)], state, old) if masks else state
        return [state, *(tensor.as_strided([1], [1]).clone() for tensor in idle), output]

    last, *_, output = scan_op(combine, carried, [*masks, *sequences], (*weights, *sizes))
    return _results(operands, last, output, reverse)


def step_by_step(stock: Callable[..., Any], combine: Any, init: Any, xs: Any, others: Any, **options: Any) -> Any:
    """Autograd's kernel for `scan`. Outside a trace a plain loop serves, and has derivatives of every order."""
    traced = get_proxy_mode() is not None or any(map(is_fake, (*init, *xs)))
    if traced or any(options.values()) or not (xs and len(xs[0]) and torch.is_grad_enabled()):
        return stock(combine, init, xs, others, **options)
    carried, outputs = init, []
    for row in zip(*(x.unbind() for x in xs), strict=True):
        results = combine(*carried, *row, *others)
        carried = results[: len(init)]
        outputs.append(results[len(init) :])
    return (*carried, *(None if steps[0] is None else torch.stack(steps) for steps in zip(*outputs, strict=True)))
