"""Targets that run a user's model in eager PyTorch, each with one fault."""

import copy

import torch
from torch import nn

from conformance import Target, shims


class Faulty(Target):
    runs_on_torch = keeps_nesting = True

    def __init__(self, name, spoil):
        super().__init__(name)
        self.spoil = spoil

    def build(self, model, inputs):
        model = copy.deepcopy(model)
        for name, module in model.named_modules():
            with torch.no_grad():
                self.spoil(name, module)
        return model


def lose_a_bias(name, module):
    if isinstance(module, nn.GRU) and module.hidden_size % 16 == 0 and hasattr(module, "bias_hh_l1_reverse"):
        module.bias_hh_l1_reverse.zero_()


def lose_wide_biases(name, module):
    if isinstance(module, nn.GRU) and module.input_size == 32 and module.bidirectional:
        module.bias_hh_l0_reverse.zero_()
        if module.num_layers > 1:
            module.bias_hh_l1_reverse.zero_()
    elif isinstance(module, nn.GRU) and module.num_layers > 1 and module.hidden_size == 16:
        module.bias_hh_l1_reverse.zero_()


def spoil_by_name(name, module):
    if name.endswith("decoder") and isinstance(module, nn.GRU):
        module.weight_hh_l0.mul_(1.01)


def spoil_all(name, module):
    if isinstance(module, nn.RNNBase):
        module.weight_hh_l0.mul_(1.001)


def spoil_embeddings(name, module):
    if isinstance(module, nn.Embedding):
        module.weight.mul_(1.01)


def refuse_lstms(name, module):
    if isinstance(module, nn.LSTM) and module.bidirectional:
        raise NotImplementedError("no bidirectional LSTM")


def forget_states(name, module):
    if isinstance(module, nn.RNNBase):
        module.register_forward_pre_hook(lambda module, arguments: arguments[:1])


class KeepsLengths(Faulty):
    def build(self, model, inputs):
        return lambda tokens, lengths: model(tokens, inputs[1])


def spoil_under_shims(name, module):
    if shims.active():
        spoil_all(name, module)


only_shimmed = Faulty("only-shimmed", spoil_under_shims)
second_layer = Faulty("second-layer", lose_a_bias)
wide_input = Faulty("wide-input", lose_wide_biases)
by_name = Faulty("by-name", spoil_by_name)
slightly_off = Faulty("slightly-off", spoil_all)
embeddings = Faulty("embeddings", spoil_embeddings)
refuses = Faulty("refuses", refuse_lstms)
stateless = Faulty("stateless", forget_states)
keeps_lengths = KeepsLengths("keeps-lengths", None)
