"""What every loop over the steps of one direction of one layer starts from."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Operands(NamedTuple):
    inputs: Tensor  # the input's product with its weights, plus every bias that can be added there
    h: Tensor
    c: Tensor | None
    w_hh: Tensor
    extra: Tensor | None  # the bias that a GRU's reset gate scales, or an LSTM's projection


def operands(kind: str, x: Tensor, state: Sequence[Tensor], params: Sequence[Tensor], has_biases: bool) -> Operands:
    """Half types are computed in float32, and rounded once. Call it with autocast off."""
    wide = torch.promote_types(x.dtype, torch.float32)
    h, c = state[0].to(wide), state[1].to(wide) if kind == "lstm" else None
    w_ih, w_hh, *rest = (weight.to(wide) for weight in params)
    bias, extra = None, rest[-1] if len(rest) % 2 else None
    if has_biases and kind == "gru":
        outside, extra = rest[1].split([2 * w_hh.shape[1], w_hh.shape[1]])
        bias = rest[0] + torch.cat([outside, torch.zeros_like(extra)])
    elif has_biases:
        bias = rest[0] - rest[1].neg()  # a plain sum would give both biases one tensor for their gradients
    return Operands(nn.functional.linear(x.contiguous().to(wide), w_ih, bias), h, c, w_hh, extra)
