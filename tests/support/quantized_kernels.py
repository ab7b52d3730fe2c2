"""Targets that run a quantized model on arithmetic of their own: honest ones, and ones with a fault each."""

import copy
from functools import partial

import torch
from torch import nn

from conformance import Need, Target
from conformance.harness.cases.equations import Recurrence, Weights
from conformance.harness.core.values import leaves


def rounded(x, levels=255, to_integer=torch.round, within=None):
    low, high = within or (x.min().clamp(max=0), x.max().clamp(min=0))
    scale = ((high - low) / levels).clamp(min=1e-9)
    zero = torch.round(-low / scale)
    return (to_integer(x / scale + zero).clamp(0, levels) - zero) * scale


def by_row(x):
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-9) / 127
    return torch.round(x / scale) * scale


def first_scale(weight):
    if weight.qscheme() == torch.per_tensor_affine:
        return weight.dequantize()
    return weight.int_repr() * weight.q_per_channel_scales()[0].float()


class Kernel(Recurrence, nn.Module):
    """In place of a dynamically quantized RNN or cell. `inputs` rounds a layer's input, and `states` its state."""

    def __init__(self, module, inputs, states, weight):
        nn.Module.__init__(self)
        name = type(module).__name__.removesuffix("Cell").lower()
        Recurrence.__init__(self, getattr(module, "nonlinearity", name))
        self.module, self.inputs, self.states = module, inputs, states
        weights, biases = list(module.get_weight().values()), list(module.get_bias().values())
        self.passes = [Weights(*map(weight, weights[i : i + 2]), *biases[i : i + 2]) for i in range(0, len(weights), 2)]

    def step(self, x, state, weights):
        from_input = self.inputs(x) @ weights.ih.T + weights.bias_ih
        from_state = self.states(state[0]) @ weights.hh.T + weights.bias_hh
        if self.kind in ("gru", "lstm"):
            return (
                self.gru(from_input, from_state, *state)
                if self.kind == "gru"
                else self.lstm(from_input + from_state, state[1])
            )
        return (getattr(torch, self.kind)(from_input + from_state),)

    def forward(self, x, hx=None):
        module = self.module
        if x.dim() == 2:
            state = self.step(x, leaves(hx), self.passes[0])
            return state if state[1:] else state[0]
        x, directions = x.transpose(0, 1) if module.batch_first else x, 1 + module.bidirectional
        zeros = [x.new_zeros(len(self.passes), x.shape[1], module.hidden_size)] * (1 + (self.kind == "lstm"))
        layers = [self.passes[i : i + directions] for i in range(0, len(self.passes), directions)]
        output, state = self.stack(x, zeros if hx is None else leaves(hx), layers)
        return output.transpose(0, 1) if module.batch_first else output, state if state[1:] else state[0]


class Dynamic(Target):
    expresses, runs_on_torch = Target.expresses | Need.QUANTIZED, True

    def __init__(self, name, inputs=rounded, states=rounded, weight=torch.dequantize, calibrates=False):
        super().__init__(name)
        self.inputs, self.states, self.weight, self.calibrates = inputs, states, weight, calibrates

    def build(self, model, inputs):
        rounding = partial(rounded, within=(inputs[0].min(), inputs[0].max())) if self.calibrates else self.inputs
        model = copy.deepcopy(model)
        model.rnn = Kernel(model.rnn, rounding, self.states, self.weight)
        return model


class Rewrites(Target):
    """Runs a graph of PT2E's with another function in place of `quantize_per_tensor`."""

    expresses, runs_on_torch = Dynamic.expresses, True

    def __init__(self, name, to_integer):
        super().__init__(name)
        self.to_integer = to_integer

    def build(self, model, inputs):
        def quantize(x, scale, zero_point, *_):
            return self.to_integer(x / scale + zero_point).long().to(torch.uint8)

        model = copy.deepcopy(model)
        for node in model.graph.nodes:
            if str(node.target) == "quantized_decomposed.quantize_per_tensor.default":
                node.target = quantize
        return torch.fx.Interpreter(model).run


eight_bits = Dynamic("eight-bits")
seven_bits = Dynamic("seven-bits", partial(rounded, levels=127), partial(rounded, levels=127))
symmetric_rows = Dynamic("symmetric-rows", by_row, by_row)
weights_only = Dynamic("weights-only", torch.clone, torch.clone)
in_half = Rewrites("in-half", lambda x: x.half().round().clamp(0, 255))

truncates = Dynamic("truncates", partial(rounded, levels=127, to_integer=torch.floor))
calibrates = Dynamic("calibrates", calibrates=True)
one_scale = Dynamic("one-scale", weight=first_scale)
bounds_the_state = Dynamic("bounds-the-state", states=lambda h: rounded(h.clamp(-1, 1)))
four_bits = Dynamic("four-bits", partial(rounded, levels=15))
wraps = Rewrites("wraps", torch.round)
floors = Rewrites("floors", lambda x: x.floor().clamp(0, 255))
