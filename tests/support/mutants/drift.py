"""Faults that need a long sequence: small errors of one sign, which add up in a long memory, and a lost state."""

import torch

from tests.support.honest import Kernel
from tests.support.mutants.registry import mutant
from tests.support.mutants.situation import Situated, with_gradient_of, zeros

MEMORY = "rnn/programs/*-retentive*"


class Truncating(Kernel):
    """Stores the last part of a state by cutting digits off, and not by rounding."""

    def step(self, x, state, weights):
        if (self.kind, x.dtype) != self.afflicted:
            return super().step(x, state, weights)
        *others, exact = super().step(x.float(), state, weights)
        near = exact.detach().to(x.dtype)
        cut = torch.where(near.abs() > exact.abs(), near.nextafter(torch.zeros_like(near)), near)
        return *(part.to(x.dtype) for part in others), with_gradient_of(cut, exact.to(x.dtype))


@mutant("drift", MEMORY)
class bfloat_cell_is_truncated(Truncating):
    """an LSTM's cell is cut off to bfloat16, and not rounded"""

    afflicted = ("lstm", torch.bfloat16)


@mutant("drift", MEMORY)
class half_gru_state_is_truncated(Truncating):
    """a GRU's state is cut off to float16, and not rounded"""

    afflicted = ("gru", torch.float16)


class Low(Kernel):
    def sigmoid(self, x):
        own = self.module.weight_ih.dtype if hasattr(self.module, "weight_ih") else self.module.weight_ih_l0.dtype
        return super().sigmoid(x) * (1 - 3 * torch.finfo(own).eps * (own == self.afflicted))


@mutant("drift", MEMORY)
class float_sigmoid_is_low(Low):
    """in float32, a sigmoid is always 3 eps too low"""

    afflicted = torch.float32


@mutant("drift", MEMORY)
class double_sigmoid_is_low(Low):
    """in float64, a sigmoid is always 3 eps too low"""

    afflicted = torch.float64


@mutant("sizes", MEMORY)
class long_bilstm_restarts(Situated):
    """a float32 bidirectional LSTM on a dense batch starts again from zeros at its 129th step"""

    def advance(self, x, state, weights):
        afflicted = self.kind == "lstm" and self.bidirectional and not self.packed and x.dtype == torch.float32
        return super().advance(x, zeros(state) if afflicted and self.t == 128 else state, weights)
