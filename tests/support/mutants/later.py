"""Faults that start on a later call, or after an update of the weights."""

from dataclasses import replace

import torch

from tests.support.mutants.registry import mutant
from tests.support.mutants.situation import PROGRAMS, Situated, each_weight, with_gradient_of


class Counting(Situated):
    """Counts the uses of its module."""

    def whole(self, x, state, layers, lengths):
        self.memory["uses"] = self.count = self.memory.get("uses", 0) + 1
        return super().whole(x, state, layers, lengths)

    def kept(self, weights):
        """The values that these weights had at first. Gradients still reach them."""
        return each_weight(weights, lambda each: with_gradient_of(self.first(id(each), each.detach().clone()), each))


@mutant("later", PROGRAMS)
class cast_weights_outlive_an_update(Counting):
    """under autocast, the cast weights are kept after an optimizer step"""

    def sweep(self, x, state, weights, lengths):
        return super().sweep(x, state, self.kept(weights) if torch.is_autocast_enabled("cpu") else weights, lengths)


@mutant("later", "rnn/later/switched-*")
class cast_weights_outlive_autocast(Situated):
    """after a call under autocast, calls without it use the cast weights too"""

    def sweep(self, x, state, weights, lengths):
        self.memory["cast"] = self.memory.get("cast") or torch.is_autocast_enabled("cpu")
        cast = each_weight(weights, lambda each: each.bfloat16().to(each.dtype)) if self.memory["cast"] else weights
        return super().sweep(x, state, cast, lengths)


@mutant("later", PROGRAMS)
class served_half_weights_are_packed_once(Counting):
    """float16 weights of a model that never trains are packed once, and miss any update"""

    def sweep(self, x, state, weights, lengths):
        served = self.first("served", not torch.is_grad_enabled()) and x.dtype == torch.float16
        self.memory["served"] = served = served and not torch.is_grad_enabled() and not self.module.training
        return super().sweep(x, state, self.kept(weights) if served else weights, lengths)


@mutant("later", "rnn/later/calls-*")
class tuned_kernel_loses_a_bias(Counting):
    """from the 100th call a tuned kernel runs, which loses the reverse direction's recurrent bias"""

    def sweep(self, x, state, weights, lengths):
        tuned = self.count >= 100 and self.reverse
        return super().sweep(x, state, replace(weights, bias_hh=None) if tuned else weights, lengths)


@mutant("later", "rnn/later/steps-*")
class tuned_backward_skips_the_state(Counting):
    """from the 30th call a tuned backward pass runs, which gives the initial state no gradient"""

    def sweep(self, x, state, weights, lengths):
        tuned = tuple(with_gradient_of(part, 0 * part) for part in state) if self.count >= 30 else state
        return super().sweep(x, tuned, weights, lengths)


@mutant("later", "rnn/dropout/later-*")
class replay_freezes_the_mask(Counting):
    """from the fourth call a captured graph is replayed, with the mask that it was captured with"""

    def mask(self, x):
        drawn = super().mask(x)
        return self.first(("mask", self.depth, x.shape), drawn) if self.count >= 4 else drawn


@mutant("later", "rnn/dropout/later-*")
class update_resets_the_generator(Counting):
    """each update of the weights builds the kernel anew, which restarts its random numbers"""

    def mask(self, x):
        key = ("generator", self.module.weight_hh_l0._version)
        return torch.rand(x.shape, generator=self.first(key, torch.Generator().manual_seed(0))) >= self.module.dropout


@mutant("later", "rnn/packed/replanned-*")
class plan_is_kept_for_equally_many_steps(Situated):
    """the first call's lengths serve any later one with the same shape and as many steps in all"""

    def whole(self, x, state, layers, lengths):
        if self.packed:
            lengths = self.first(("plan", x.shape, int(lengths.sum())), lengths)
        return super().whole(x, state, layers, lengths)
