"""An honest target that runs a model's RNNs by arithmetic of its own. The mutants each change one piece of it."""

from unittest import mock

import torch
from torch import nn

from conformance import Target
from conformance.harness.cases.equations import Recurrence, Weights
from conformance.harness.cases.reference_model import substitute
from conformance.harness.core.needs import Need


class Kernel(Recurrence):
    """Works in the model's dtype. Half types are computed in float32 and rounded at each step, as kernels do."""

    module = None

    def step(self, x, state, weights):
        if any(part.shape[:-1] != x.shape[:-1] for part in state) and not isinstance(self.module, nn.RNNBase):
            raise ValueError("the state does not fit the input")
        wide = torch.promote_types(x.dtype, torch.float32)
        weights = Weights(*(weight if weight is None else weight.to(wide) for weight in vars(weights).values()))
        stepped = super().step(x.to(wide), tuple(part.to(wide) for part in state), weights)
        return tuple(part.to(x.dtype) for part in stepped)

    def mask(self, x):
        return torch.rand_like(x) >= self.module.dropout

    def dropout(self, x):
        rate = self.module.dropout
        return x * self.mask(x) / (1 - rate or 1) if self.module.training and rate else x

    def check(self, x, state, layers):
        leading = (len(layers) * len(layers[0]), x.shape[1])
        if x.dim() != 3 or not x.is_floating_point() or any(part.shape[:2] != leading for part in state):
            raise ValueError("the input or the state does not fit the module")

    def stack(self, x, state, layers, lengths, between):
        self.check(x, state, layers)
        return super().stack(x, state, layers, lengths, self.dropout)


def checked_lstm(x, state, *rest, stock=torch.lstm):
    """For models that call the operator itself. PyTorch's own dies on a state that is too small."""
    if state[0].shape[1] != x.shape[1]:
        raise ValueError("the state does not fit the input")
    return stock(x, state, *rest)


class Runtime(Target):
    runs_on_torch = True
    warms_like = "compile"
    expresses = Need.GRADIENTS | Need.TRAINING | Need.DYNAMIC | Need.MUTATION | Need.STRIDES | Need.PYTHON | Need.LIVE
    expresses |= Need.BRANCHES

    def __init__(self, name, kernel=Kernel):
        super().__init__(name)
        self.kernel = kernel

    def call(self, model, inputs):
        return model(*inputs)

    def build(self, model, inputs):
        memory = {}

        def run(*tensors):
            self.example, self.memory = inputs, memory
            substitute(model, self.kernel)
            for module in model.modules():
                if "recurrence" in vars(module):
                    module.recurrence.module = module
            with mock.patch.object(torch, "lstm", checked_lstm):
                return self.call(model, tensors)

        return run
