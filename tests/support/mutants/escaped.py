"""Faults that no case sees if it varies one thing at a time around a tiny network."""

from dataclasses import replace

import torch
from torch import nn

from tests.support.mutants.registry import mutant
from tests.support.mutants.situation import (
    HALVES,
    PROGRAMS,
    Situated,
    each_weight,
    learned,
    rows_below,
    traced,
    watched,
    zeros,
)
from tests.support.mutants.training import change_gradient


@mutant("sizes", PROGRAMS)
class aligned_half_misreads_weights(Situated):
    """the half-precision path for hidden sizes that divide by 8 reads its weights' tiles transposed"""

    def advance(self, x, state, weights):
        if x.dtype in HALVES and self.aligned:
            tiles = weights.hh.unflatten(0, (-1, 8))
            weights = replace(weights, hh=tiles.transpose(1, 2).reshape(weights.hh.shape))
        return super().advance(x, state, weights)


@mutant("packing", PROGRAMS)
class packed_layers_share_state(Situated):
    """packed, stacked and with a given state, all layers start from the first one's"""

    def whole(self, x, state, layers, lengths):
        if self.packed:
            state = tuple(part[: len(layers[0])].repeat(len(layers), 1, 1) for part in state)
        return super().whole(x, state, layers, lengths)


@mutant("sizes", PROGRAMS)
class late_rows_lose_their_bias(Situated):
    """rows past 4096, counted over length and batch, lose their bias"""

    def advance(self, x, state, weights):
        if not self.cell and weights.bias_ih is not None and (self.t + 1) * len(x) > 4096:
            weights = replace(weights, bias_ih=weights.bias_ih * rows_below(4096 - self.t * len(x), x))
        return super().advance(x, state, weights)


@mutant("gradients", PROGRAMS)
class gradient_stops_every_64_steps(Situated):
    """no gradient crosses a boundary of 64 steps"""

    def advance(self, x, state, weights):
        boundary = self.t + self.reverse
        if boundary and boundary % 64 == 0:
            state = tuple(part.detach() for part in state)
        return super().advance(x, state, weights)


@mutant("use", PROGRAMS)
class static_gradient_buffers(Situated):
    """weight gradients are written to static buffers, which `.grad` then shares"""

    def sweep(self, x, state, weights, lengths):
        for weight in vars(weights).values():
            if isinstance(weight, nn.Parameter) and weight.requires_grad and id(weight) not in self.memory:
                self.memory[id(weight)] = True
                weight.register_post_accumulate_grad_hook(self.share)
        return super().sweep(x, state, each_weight(weights, self.buffered), lengths)

    def share(self, weight):
        self.memory["buffer", id(weight)] = weight.grad

    def buffered(self, weight):
        def write(gradient):
            if weight.is_leaf and weight.grad is not None and self.memory.get(("buffer", id(weight))) is weight.grad:
                weight.grad.data.copy_(gradient)
            return gradient

        return change_gradient(weight, write) if isinstance(weight, nn.Parameter) else weight


@mutant("states", PROGRAMS)
@traced
class learned_state_taken_for_zeros(Situated):
    """an initial state that derives from parameters alone is taken for zeros"""

    def whole(self, x, state, layers, lengths):
        return super().whole(x, zeros(state) if learned(state) else state, layers, lengths)


@mutant("values", PROGRAMS)
@watched
class masks_padding_by_multiplying(Situated):
    """padding is masked by multiplying with 0, so a NaN or an infinity there reaches the state"""

    def leak(self, lengths):
        """Zero times each sequence's padding, which packing has dropped by now."""
        padded = self.scene.inputs[0]
        if isinstance(padded, torch.Tensor) and padded.is_floating_point() and padded.dim() == 3:
            layouts = [padded.detach(), padded.detach().transpose(0, 1)]
            for layout in layouts[:: -1 if self.module.batch_first else 1]:
                if layout.shape[1] == len(lengths) and len(layout) >= lengths.max():
                    outside = (torch.arange(len(layout))[:, None] >= lengths).to(layout.device)
                    return torch.where(outside, (0 * layout).sum(-1), 0).sum(0)[:, None]
        return torch.tensor(0.0)

    def sweep(self, x, state, weights, lengths):
        if not self.packed:
            return super().sweep(x, state, weights, lengths)
        leak = self.leak(lengths).to(x)
        if self.reverse:
            state = tuple(part + leak for part in state)
        output, state = super().sweep(x, state, weights, lengths)
        return output, tuple(part + leak for part in state)
