"""Faults in dropout and in the backward pass."""

from dataclasses import replace

import torch
from torch import nn

from tests.support.honest import Kernel
from tests.support.mutants.registry import mutant, structural


def change_gradient(tensor, change):
    """The same values, with `change` applied to the gradient that flows back through them."""
    tensor = tensor.view_as(tensor)
    if tensor.requires_grad:
        tensor.register_hook(change)
    return tensor


@structural("dropout", "rnn/dropout/*")
class no_dropout(Kernel):
    """dropout is left out"""

    def dropout(self, x):
        return x


@structural("dropout", "rnn/dropout/eval-*")
class dropout_in_eval(Kernel):
    """dropout stays on in eval mode"""

    def dropout(self, x):
        return nn.functional.dropout(x, self.module.dropout)


@mutant("dropout", "rnn/dropout/random-*")
class dropout_is_not_scaled(Kernel):
    """kept elements are not scaled"""

    def dropout(self, x):
        return x * self.mask(x) if self.module.training else x


@mutant("dropout", "rnn/dropout/random-*")
class one_mask_for_all_steps(Kernel):
    """every step has the same dropout mask"""

    def mask(self, x):
        return super().mask(x[:1])


@mutant("dropout", "rnn/dropout/random-*")
class frozen_mask(Kernel):
    """every call has the same dropout mask"""

    def mask(self, x):
        return torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) >= self.module.dropout


@mutant("dropout", "rnn/dropout/backward-*")
class new_mask_in_backward(Kernel):
    """the backward pass draws its own mask"""

    def dropout(self, x):
        forward, backward = super().dropout(x), super().dropout(x)
        return forward.detach() + (backward - backward.detach())


@structural("gradients", "rnn/gradients/all-*")
class truncates_backpropagation(Kernel):
    """no gradient flows through the recurrent state"""

    def step(self, x, state, weights):
        return super().step(x, (state[0].detach(), *state[1:]), weights)


@structural("gradients", "rnn/gradients/all-*")
class recurrent_bias_gets_the_input_bias_gradient(Kernel):
    """both GRU biases get the same gradient"""

    def step(self, x, state, weights):
        if weights.bias_hh is not None:
            shift = weights.bias_hh - weights.bias_hh.detach()
            weights = replace(weights, bias_ih=weights.bias_ih + shift, bias_hh=weights.bias_hh.detach())
        return super().step(x, state, weights)


@structural("gradients", "rnn/gradients/all-*")
class ignores_the_cell_gradient(Kernel):
    """the gradient that arrives at c_n is dropped"""

    def direction(self, *arguments):
        output, state = super().direction(*arguments)
        return output, (state[0], *(change_gradient(part, torch.zeros_like) for part in state[1:]))


@mutant("gradients", "rnn/gradients/scaled-*")
class clips_gradients(Kernel):
    """gradients are clipped at 100"""

    def step(self, *arguments):
        return tuple(change_gradient(part, lambda g: g.clamp(-100, 100)) for part in super().step(*arguments))


@structural("gradients", "rnn/gradients/only-*")
class trains_only_if_the_input_needs_it(Kernel):
    """recurrent weights get no gradient unless the input needs one"""

    def step(self, x, state, weights):
        return super().step(x, state, weights if x.requires_grad else replace(weights, hh=weights.hh.detach()))
