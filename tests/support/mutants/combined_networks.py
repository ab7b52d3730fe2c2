"""Faults where a network's options, dtype, sizes and weights meet."""

from dataclasses import replace

import torch
from torch import nn

from tests.support.mutants.arithmetic import reorder
from tests.support.mutants.registry import mutant
from tests.support.mutants.situation import (
    HALVES,
    PROGRAMS,
    Situated,
    each_weight,
    rows_below,
    with_gradient_of,
    zeros,
)
from tests.support.mutants.training import change_gradient


@mutant("sizes", PROGRAMS)
class aligned_bfloat_shares_a_bias(Situated):
    """in bfloat16 with an aligned hidden size, the reverse direction gets the forward one's input bias"""

    def sweep(self, x, state, weights, lengths):
        if x.dtype == torch.bfloat16 and self.aligned:
            weights = replace(weights, bias_ih=self.layers[self.depth][0].bias_ih)
        return super().sweep(x, state, weights, lengths)


@mutant("sizes", PROGRAMS)
class split_product_needs_a_bias(Situated):
    """a product over more than 128 inputs is split, and without a bias the second part overwrites the first"""

    def advance(self, x, state, weights):
        if x.shape[-1] > 128 and weights.bias_ih is None:
            x = x * (torch.arange(x.shape[-1], device=x.device) >= x.shape[-1] // 2)
        return super().advance(x, state, weights)


@mutant("sizes", PROGRAMS)
class wide_directions_overlap(Situated):
    """past a hidden size of 64, the two directions overlap in the buffer between layers"""

    def sweep(self, x, state, weights, lengths):
        if self.depth and self.bidirectional and self.module.hidden_size > 64:
            x = x.chunk(2, -1)[1].repeat(1, 1, 2)
        return super().sweep(x, state, weights, lengths)


@mutant("sizes", PROGRAMS)
class crowded_batch_first_loses_states(Situated):
    """with batch_first, only the first 64 sequences get their initial state"""

    def whole(self, x, state, layers, lengths):
        if self.module.batch_first:
            state = tuple(part * rows_below(64, part) for part in state)
        return super().whole(x, state, layers, lengths)


@mutant("sizes", PROGRAMS)
class reverse_takes_blocks_forwards(Situated):
    """the reverse direction takes its blocks of 64 steps in forward order"""

    def sweep(self, x, state, weights, lengths):
        if not self.reverse or self.packed:
            return super().sweep(x, state, weights, lengths)
        outputs = []
        for block in x.split(64):
            output, state = super().sweep(block, state, weights, None)
            outputs.append(output)
        return torch.cat(outputs), state


@mutant("sizes", PROGRAMS)
class long_half_drops_the_cell(Situated):
    """in half precision, an LSTM's cell is not carried from one block of 64 steps to the next"""

    def advance(self, x, state, weights):
        if x.dtype in HALVES and self.t and self.t % 64 == 0:
            state = (state[0], *zeros(state[1:]))
        return super().advance(x, state, weights)


@mutant("sizes", PROGRAMS)
class aligned_projection_is_shared(Situated):
    """with an aligned hidden size, every layer uses the first layer's projection"""

    def sweep(self, x, state, weights, lengths):
        if self.aligned:
            weights = replace(weights, hr=self.layers[0][self.reverse].hr)
        return super().sweep(x, state, weights, lengths)


@mutant("sizes", PROGRAMS)
class single_sequence_resets_early(Situated):
    """the path for one sequence and an aligned hidden size leaves a GRU's recurrent bias outside the reset gate"""

    def advance(self, x, state, weights):
        if self.kind == "gru" and self.aligned and x.shape[:-1].numel() == 1 and weights.bias_hh is not None:
            weights = replace(weights, bias_ih=weights.bias_ih + weights.bias_hh, bias_hh=None)
        return super().advance(x, state, weights)


@mutant("gradients", PROGRAMS)
class reverse_bias_gradient_of_64_rows(Situated):
    """in the reverse direction, a bias's gradient is summed over the first 64 sequences only"""

    def advance(self, x, state, weights):
        if self.reverse and weights.bias_ih is not None and len(x) > 64:
            bias = torch.where(rows_below(64, x), weights.bias_ih, weights.bias_ih.detach())
            weights = replace(weights, bias_ih=bias)
        return super().advance(x, state, weights)


@mutant("gradients", PROGRAMS)
class middle_layer_overwrites_a_gradient(Situated):
    """in a middle layer, one direction's input gradient overwrites the other's"""

    def sweep(self, x, state, weights, lengths):
        lost = self.reverse and 0 < self.depth < len(self.layers) - 1
        return super().sweep(x.detach() if lost else x, state, weights, lengths)


@mutant("gradients", PROGRAMS)
class half_batch_first_gradient_untransposed(Situated):
    """in half precision with batch_first, the output's gradient is read as if time came first"""

    def whole(self, x, state, layers, lengths):
        output, state = super().whole(x, state, layers, lengths)
        if x.dtype in HALVES and self.module.batch_first:
            output = change_gradient(output, lambda g: g.transpose(0, 1).reshape(g.shape)).clone()
        return output, state


@mutant("weights", PROGRAMS)
class reverse_weights_keep_the_initial_range(Situated):
    """the reverse direction's weights are stored in a range that only fits them as initialised"""

    def sweep(self, x, state, weights, lengths):
        bound = 1.25 * self.module.hidden_size**-0.5
        if self.reverse:
            weights = each_weight(weights, lambda weight: weight.clamp(-bound, bound))
        return super().sweep(x, state, weights, lengths)


@mutant("weights", PROGRAMS)
class backward_weights_keep_the_initial_range(Situated):
    """the backward pass between layers copies the weights into a range that only fits them as initialised"""

    def advance(self, x, state, weights):
        if self.depth and x.requires_grad:
            bound = 1.25 * self.module.hidden_size**-0.5
            excess = (weights.ih - weights.ih.clamp(-bound, bound)).detach()
            nothing = (x.detach() - x).nan_to_num(0, 0, 0) @ excess.T
            weights = replace(weights, bias_ih=nothing if weights.bias_ih is None else weights.bias_ih + nothing)
        return super().advance(x, state, weights)


@mutant("dropout", PROGRAMS)
class packed_skips_dropout(Situated):
    """the path for packed input has no dropout"""

    def dropout(self, x):
        return x if self.packed else super().dropout(x)


@mutant("dropout", PROGRAMS)
class half_dropout_stays_on(Situated):
    """in half precision, dropout stays on in eval mode"""

    def dropout(self, x):
        return nn.functional.dropout(x, self.module.dropout) if x.dtype in HALVES else super().dropout(x)


@mutant("dropout", PROGRAMS)
class reverse_gradient_skips_the_mask(Situated):
    """the gradient of the reverse direction's output does not pass through the dropout mask"""

    def dropout(self, x):
        dropped, half = super().dropout(x), x.shape[-1] // 2
        if not (self.bidirectional and x.requires_grad and self.module.dropout):
            return dropped
        return torch.cat([dropped[..., :half], with_gradient_of(dropped[..., half:], x[..., half:])], -1)


@mutant("cells", PROGRAMS)
class aligned_cell_has_other_gate_order(Situated):
    """the fused LSTM cell for aligned hidden sizes reads its gates as i, g, f, o"""

    def lstm(self, gates, c):
        return super().lstm(reorder(gates, [0, 2, 1, 3]) if self.cell and self.aligned else gates, c)


@mutant("cells", PROGRAMS)
class cell_keeps_its_first_batch(Situated):
    """a cell updates only as many rows as its first call had"""

    def advance(self, x, state, weights):
        stepped = super().advance(x, state, weights)
        if not self.cell or x.dim() == 1:
            return stepped
        updated = rows_below(self.first("batch", len(x)), x)
        return tuple(torch.where(updated, new, old) for new, old in zip(stepped, state, strict=True))


@mutant("cells", PROGRAMS)
class half_cell_drops_a_gradient(Situated):
    """in half precision, no gradient reaches a cell's last state"""

    def advance(self, x, state, weights):
        if self.cell and x.dtype in HALVES:
            state = (*state[:-1], state[-1].detach())
        return super().advance(x, state, weights)
