"""Faults where packing, changing shapes, unusual values and initial states meet other features."""

import torch

from tests.support.mutants.registry import mutant
from tests.support.mutants.situation import (
    HALVES,
    PROGRAMS,
    Situated,
    learned,
    origins,
    rows_below,
    traced,
    watched,
    zeros,
)
from tests.support.mutants.training import change_gradient


@mutant("packing", PROGRAMS)
class packed_lower_states_get_no_gradient(Situated):
    """packed and stacked, the gradient of a lower layer's final state reaches only the longest sequences"""

    def sweep(self, x, state, weights, lengths):
        output, state = super().sweep(x, state, weights, lengths)
        if self.packed and self.depth < len(self.layers) - 1:
            longest = (lengths == lengths.max()).to(x.device)[:, None]
            state = tuple(torch.where(longest, part, part.detach()) for part in state)
        return output, state


@mutant("packing", PROGRAMS)
class long_lengths_round_up(Situated):
    """past 32 steps, a packed sequence's end is noticed only every 8 steps"""

    def whole(self, x, state, layers, lengths):
        if self.packed:
            lengths = torch.where(lengths > 32, (lengths + 7) // 8 * 8, lengths)
        return super().whole(x, state, layers, lengths)


@mutant("packing", PROGRAMS)
class crowded_lengths_wrap(Situated):
    """the table of lengths has 32 entries, and later sequences reuse them"""

    def whole(self, x, state, layers, lengths):
        return super().whole(x, state, layers, lengths[torch.arange(len(lengths)) % 32] if self.packed else None)


@mutant("packing", PROGRAMS)
class equal_lengths_lose_the_state(Situated):
    """a packed batch of equal lengths takes the dense path, without its initial state"""

    def whole(self, x, state, layers, lengths):
        dense = self.packed and lengths.min() == lengths.max()
        return super().whole(x, zeros(state) if dense else state, layers, lengths)


@mutant("packing", PROGRAMS)
class unbiased_padding_is_not_masked(Situated):
    """without biases, padding is taken to leave the state as it is"""

    def whole(self, x, state, layers, lengths):
        return super().whole(x, state, layers, lengths if self.module.bias else None)


@mutant("packing", PROGRAMS)
class half_reverse_starts_in_the_padding(Situated):
    """in half precision, the reverse direction starts at the longest sequence's end"""

    def sweep(self, x, state, weights, lengths):
        return super().sweep(x, state, weights, None if self.reverse and x.dtype in HALVES else lengths)


@mutant("packing", PROGRAMS)
@watched
class second_rnn_gets_no_lengths(Situated):
    """only the first RNN on packed data gets the lengths"""

    def whole(self, x, state, layers, lengths):
        return super().whole(x, state, layers, None if any(each.packed for each in self.scene.ran) else lengths)


@mutant("shapes", PROGRAMS)
class new_rows_get_no_length(Situated):
    """packed sequences beyond the first call's batch run to the longest length"""

    def whole(self, x, state, layers, lengths):
        if self.packed:
            known = torch.arange(len(lengths)) < self.first("batch", len(lengths))
            lengths = torch.where(known, lengths, len(x))
        return super().whole(x, state, layers, lengths)


@mutant("shapes", PROGRAMS)
class reverse_state_waits_at_the_old_end(Situated):
    """after a change of length, the reverse direction's initial state is left where the sequence used to end"""

    def sweep(self, x, state, weights, lengths):
        moved = self.first("length", len(x)) != len(x)
        return super().sweep(x, zeros(state) if moved and self.reverse else state, weights, lengths)


@mutant("shapes", PROGRAMS)
class backward_keeps_the_first_batch(Situated):
    """the backward pass is planned once, and leaves out sequences beyond the first call's batch"""

    def whole(self, x, state, layers, lengths):
        output, state = super().whole(x, state, layers, lengths)
        planned = rows_below(self.first("batch", x.shape[1]), x)
        return torch.where(planned, output, output.detach()), state


@mutant("shapes", PROGRAMS)
@traced
class old_plan_keeps_its_state(Situated):
    """on a return to an earlier shape, an absent state starts from where that shape's last call ended"""

    def whole(self, x, state, layers, lengths):
        if self.uses > 1:
            return super().whole(x, state, layers, lengths)
        if not origins(state[0]) and self.memory.get("shape") != x.shape:
            state = self.memory.get(x.shape, state)
        output, state = super().whole(x, state, layers, lengths)
        self.memory.update({"shape": x.shape, x.shape: tuple(part.detach().clone() for part in state)})
        return output, state


@mutant("values", PROGRAMS)
class packed_nan_crosses_sequences(Situated):
    """on packed input, a NaN reaches the neighbouring sequence"""

    def whole(self, x, state, layers, lengths):
        if self.packed:
            x = torch.where(x.isnan().roll(1, 1), torch.nan, x)
        return super().whole(x, state, layers, lengths)


@mutant("values", PROGRAMS)
class packed_zero_steps_are_padding(Situated):
    """on packed input, a step of zeros is skipped as padding"""

    def advance(self, x, state, weights):
        stepped = super().advance(x, state, weights)
        if not self.packed or self.depth:
            return stepped
        active = x.ne(0).any(-1, keepdim=True)
        return tuple(torch.where(active, new, old) for new, old in zip(stepped, state, strict=True))


@mutant("values", PROGRAMS)
class saturated_gate_has_nan_slope(Situated):
    """sigmoid's slope is computed from exp, which overflows on a large input"""

    def sigmoid(self, x):
        overflows = (-x.detach()).exp().square().isinf()
        return change_gradient(x, lambda g: torch.where(overflows, torch.nan, g)).sigmoid()


@mutant("values", PROGRAMS)
class half_infinity_becomes_nan(Situated):
    """half inputs are split into a high and a low part, which makes NaN of an infinity"""

    def advance(self, x, state, weights):
        return super().advance(x + (x - x).detach() if x.dtype in HALVES else x, state, weights)


@mutant("states", PROGRAMS)
@traced
class learned_state_gradient_of_one_row(Situated):
    """a learned state gets the gradient of the first sequence only"""

    def whole(self, x, state, layers, lengths):
        if learned(state):
            state = tuple(torch.where(rows_below(1, part), part, part.detach()) for part in state)
        return super().whole(x, state, layers, lengths)


@mutant("states", PROGRAMS)
@traced
class learned_state_expanded_once(Situated):
    """a learned state is expanded to the first call's batch, and further sequences start from zeros"""

    def whole(self, x, state, layers, lengths):
        if learned(state):
            state = tuple(part * rows_below(self.first("batch", x.shape[1]), part) for part in state)
        return super().whole(x, state, layers, lengths)


@mutant("states", PROGRAMS)
@traced
class handed_state_loses_its_cell(Situated):
    """when one LSTM's final state starts another, only h is handed over"""

    def whole(self, x, state, layers, lengths):
        if origins(state[-1]) & set(self.scene.ran) - {self}:
            state = (state[0], *zeros(state[1:]))
        return super().whole(x, state, layers, lengths)


@mutant("states", PROGRAMS)
@traced
class handed_state_cuts_the_gradient(Situated):
    """no gradient flows back through a state that came from another RNN"""

    def whole(self, x, state, layers, lengths):
        if origins(state[0]) & set(self.scene.ran) - {self}:
            state = tuple(part.detach() for part in state)
        return super().whole(x, state, layers, lengths)
