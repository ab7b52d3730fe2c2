"""Faults that depend on what surrounds an RNN, and on how its program is used."""

from dataclasses import replace

import torch
from torch import nn

from tests.support.mutants.registry import mutant
from tests.support.mutants.situation import (
    PROGRAMS,
    Situated,
    each_weight,
    misreading_the_state,
    origins,
    traced,
    transformed_by,
    watched,
)
from tests.support.mutants.training import change_gradient


def without_gradient(weight):
    """Unlike `detach`, this saves the same tensors for the backward pass, as checkpointing demands."""
    return change_gradient(weight, torch.zeros_like)


@mutant("surroundings", PROGRAMS)
@traced
class repeated_module_keeps_its_state(Situated):
    """a module's second use in one call, given no state, starts from where the first ended"""

    def whole(self, x, state, layers, lengths):
        if self.uses > 1 and not origins(state[0]) and self.ended[0].shape == state[0].shape:
            state = self.ended
        output, self.ended = super().whole(x, state, layers, lengths)
        return output, self.ended


@mutant("surroundings", PROGRAMS)
class repeated_module_overwrites_gradients(Situated):
    """of a module's uses in one call, only the first adds to its weights' gradients"""

    def sweep(self, x, state, weights, lengths):
        return super().sweep(x, state, each_weight(weights, without_gradient) if self.uses > 1 else weights, lengths)


@mutant("surroundings", PROGRAMS)
@watched
class tied_weights_get_one_gradient(Situated):
    """a weight that two RNNs share gets the gradient of the first only"""

    def sweep(self, x, state, weights, lengths):
        taken = {id(weight) for each in self.scene.ran if each is not self for weight in each.module.parameters()}
        weights = each_weight(weights, lambda weight: without_gradient(weight) if id(weight) in taken else weight)
        return super().sweep(x, state, weights, lengths)


@mutant("surroundings", PROGRAMS)
@watched
class twin_modules_share_reverse_weights(Situated):
    """reverse weights are cached by shape, so a second RNN of that shape gets the first one's"""

    def sweep(self, x, state, weights, lengths):
        for other in self.scene.ran if self.reverse else ():
            if other.bidirectional and self.depth < len(other.layers):
                cached = other.layers[self.depth][1].hh
                if cached.shape == weights.hh.shape:
                    return super().sweep(x, state, replace(weights, hh=cached), lengths)
        return super().sweep(x, state, weights, lengths)


@mutant("surroundings", PROGRAMS)
@traced
class transpose_moves_before_in_place_work(Situated):
    """the transpose for batch_first is moved ahead of in-place work on the input"""

    def whole(self, x, state, layers, lengths):
        earlier = getattr(x._base, "overwritten", None)
        if self.module.batch_first and earlier is not None and earlier.transpose(0, 1).shape == x.shape:
            x = earlier.transpose(0, 1)
        return super().whole(x, state, layers, lengths)


@mutant("surroundings", PROGRAMS)
class backward_reads_the_changed_output(Situated):
    """the backward pass reads earlier states from the output, which in-place work may have changed since"""

    def whole(self, x, state, layers, lengths):
        self.saved = []
        output, state = super().whole(x, state, layers, lengths)
        self.saved.append(output.detach())
        return output, state

    def advance(self, x, state, weights):
        last = self.depth == len(self.layers) - 1
        if last and self.t and not self.reverse and not self.packed and torch.is_grad_enabled():
            saved, t, h = self.saved, self.t, state[0]
            weights = misreading_the_state(weights, h, lambda: saved[0][t - 1, :, : h.shape[-1]])
        return super().advance(x, state, weights)


@mutant("surroundings", PROGRAMS)
@watched
class untaken_branch_has_no_weights(Situated):
    """recurrent weights are loaded in the first call, so an RNN on a branch not taken then has zeros"""

    def advance(self, x, state, weights):
        name = next(name for name, module in self.scene.model.named_modules() if module is self.module)
        if self.scene.memory.setdefault(("first use", name), self.scene.memory["calls"]) > 1:
            weights = replace(weights, hh=0 * weights.hh)
        return super().advance(x, state, weights)


@mutant("use", PROGRAMS)
@watched
class live_models_share_upper_weights(Situated):
    """after another model of the same shape has run, a model's upper layers use that one's recurrent weights"""

    def sweep(self, x, state, weights, lengths):
        if self.depth:
            loaded = vars(self.scene.target).setdefault("loaded", {})
            key = (self.depth, self.reverse, weights.hh.shape, weights.hh.dtype)
            owner, hh = loaded.get(key, (None, None))
            if key in self.memory and owner is not self.scene.model:
                weights = replace(weights, hh=hh)
            else:
                self.memory[key], loaded[key] = True, (self.scene.model, weights.hh.detach())
        return super().sweep(x, state, weights, lengths)


@mutant("use", PROGRAMS)
class reverse_gradients_do_not_accumulate(Situated):
    """the backward pass clears `.grad` of the reverse direction's weights"""

    def sweep(self, x, state, weights, lengths):
        def clearing(weight):
            def clear(gradient):
                weight.grad = None
                return gradient

            return change_gradient(weight, clear) if isinstance(weight, nn.Parameter) else weight

        return super().sweep(x, state, each_weight(weights, clearing) if self.reverse else weights, lengths)


@mutant("use", PROGRAMS)
class lstm_biases_share_a_gradient(Situated):
    """an LSTM's two biases get one tensor as `.grad`, so later passes add to it twice"""

    def sweep(self, x, state, weights, lengths):
        pair = (weights.bias_ih, weights.bias_hh)

        def share(_):
            if all(bias.grad is not None for bias in pair):
                pair[1].grad = pair[0].grad

        trained = all(isinstance(bias, nn.Parameter) and bias.requires_grad for bias in pair)
        if self.kind == "lstm" and trained and id(pair[0]) not in self.memory:
            self.memory[id(pair[0])] = True
            for bias in pair:
                bias.register_post_accumulate_grad_hook(share)
        return super().sweep(x, state, weights, lengths)


@mutant("use", PROGRAMS)
class returned_state_is_taken_as_unchanged(Situated):
    """a final state that comes back as the initial one is read from a private copy, though the caller changed it"""

    def whole(self, x, state, layers, lengths):
        if not torch.is_grad_enabled() and not transformed_by("Vmap") and not transformed_by("Jvp"):
            kept = {returned.data_ptr(): copy for returned, copy in self.memory.get("final", ())}
            copies = [kept.get(part.data_ptr(), part) for part in state]
            state = tuple(new if new.shape == old.shape else old for new, old in zip(copies, state, strict=True))
            output, state = super().whole(x, state, layers, lengths)
            self.memory["final"] = [(part, part.clone()) for part in state]
            return output, state
        return super().whole(x, state, layers, lengths)


@mutant("use", PROGRAMS)
class batch_first_state_is_a_view(Situated):
    """with batch_first and one layer, h_n is a view of the output, so in-place work on either changes both"""

    def whole(self, x, state, layers, lengths):
        output, state = super().whole(x, state, layers, lengths)
        if self.module.batch_first and len(state[0]) == 1 and not self.packed:
            state = (output[-1:], *state[1:])
        return output, state


@mutant("use", PROGRAMS)
class inference_keeps_stale_reverse_weights(Situated):
    """the reverse direction's weights are repacked only in calls that record gradients"""

    def sweep(self, x, state, weights, lengths):
        if self.reverse and not torch.is_grad_enabled():
            weights = self.first(self.depth, each_weight(weights, lambda weight: weight.detach().clone()))
        return super().sweep(x, state, weights, lengths)


@mutant("transforms", PROGRAMS)
class jvp_forgets_the_cell(Situated):
    """in forward mode, an LSTM's cell carries no tangent from step to step"""

    def lstm(self, gates, c):
        return super().lstm(gates, c.detach() if transformed_by("Jvp") else c)


@mutant("transforms", PROGRAMS)
class func_grad_stops_between_layers(Situated):
    """under torch.func.grad, no gradient passes from one layer to the one below"""

    def sweep(self, x, state, weights, lengths):
        return super().sweep(x.detach() if self.depth and transformed_by("Grad") else x, state, weights, lengths)


@mutant("transforms", PROGRAMS)
class gru_backward_is_a_constant(Situated):
    """a GRU's backward pass is not differentiable, so second derivatives lose its part"""

    def gru(self, from_input, from_hidden, h):
        return super().gru(change_gradient(from_input, torch.detach), change_gradient(from_hidden, torch.detach), h)
