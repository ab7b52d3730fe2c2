"""The profiled calls take every path that the case's own calls took, and an honest target survives them."""

import numpy as np
import pytest
import torch
from torch import nn

from conformance import Target
from conformance.harness.cases.case import Case
from conformance.harness.cases.recipe import Recipe
from conformance.harness.core.failure import Outcome
from conformance.harness.pytorch.tensors import replicas
from conformance.harness.targets.programs import play
from conformance.harness.targets.subject import Subject


class Layer(torch.autograd.Function):
    """A tanh layer in NumPy."""

    @staticmethod
    def forward(ctx, *tensors):
        ctx.arrays = x, h, w_ih, w_hh, b_ih, b_hh = [tensor.detach().numpy() for tensor in tensors]
        ctx.steps = [h[0]]
        for step in x:
            ctx.steps.append(np.tanh(step @ w_ih.T + b_ih + ctx.steps[-1] @ w_hh.T + b_hh))
        return torch.tensor(np.stack(ctx.steps[1:])), torch.tensor(ctx.steps[-1][None])

    @staticmethod
    def backward(ctx, d_y, d_h):
        (x, _, w_ih, w_hh, *_), states, d_h, sums = ctx.arrays, np.stack(ctx.steps), d_h.numpy()[0], []
        for step in reversed(range(len(x))):
            sums.insert(0, (d_h + d_y.numpy()[step]) * (1 - states[step + 1] ** 2))
            d_h = sums[0] @ w_hh
        weights = [np.einsum("tbo,tbi->oi", sums, operand) for operand in (x, states[:-1])]
        return tuple(map(torch.tensor, (np.stack(sums) @ w_ih, d_h[None], *weights, *[np.sum(sums, (0, 1))] * 2)))


class LeavesTheBackwardPass(Layer):
    @staticmethod
    @torch.enable_grad()
    def backward(ctx, *cotangents):
        x, h, *weights = sources = [torch.tensor(array, requires_grad=True) for array in ctx.arrays]
        results = torch.rnn_tanh(x, h, weights, True, 1, 0.0, True, False, False)
        return torch.autograd.grad(results, sources, cotangents)


class Hybrid(Target):
    """Runs the RNNs itself, but for the calls that it `declines`. PyTorch keeps the rest of the model."""

    keeps_nesting = True

    def __init__(self, layer=Layer, declines=lambda *inputs: False):
        self.layer, self.declines = layer, declines

    def build(self, model, inputs):
        rnns = [module for module in model.modules() if isinstance(module, nn.RNN)]

        def run(*tensors):
            for rnn in [] if self.declines(*tensors) else rnns:
                rnn.forward = lambda x, h=None, rnn=rnn: self.layer.apply(
                    x, x.new_zeros(1, x.shape[1], rnn.hidden_size) if h is None else h, *rnn.parameters()
                )
            try:
                return model(*tensors)
            finally:
                for rnn in rnns:
                    vars(rnn).pop("forward", None)

        return run


def verdict_of(target, words):
    subject = Subject(target)
    try:
        with subject.judging():
            play(Case(id=words), subject, Recipe.parse(f"tanh-uni-l1-f32-{words}"))
            subject.demand_evidence()
    except Outcome as outcome:
        return outcome.verdict
    return "pass"


@pytest.mark.parametrize(
    "words", ["strided", "branch-edited", "backward", "learned-backward", "chain-backward", "linear-head-accumulate"]
)
def test_an_honest_hybrid_passes(words):
    assert verdict_of(Hybrid(), words) == "pass"


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (Hybrid(declines=lambda x, *rest: not x.is_contiguous()), "strided"),
        (Hybrid(declines=lambda *inputs: not inputs[-1]), "branch-edited"),
        (Hybrid(declines=lambda *inputs: inputs[-1]), "branch-edited"),
        (Hybrid(LeavesTheBackwardPass), "backward"),
        (Hybrid(LeavesTheBackwardPass), "linear-backward"),
        (Hybrid(LeavesTheBackwardPass), "scaled-head-accumulate"),
    ],
)
def test_a_path_that_is_left_to_pytorch_is_a_fallback(target, words):
    assert verdict_of(target, words) == "fallback"


def test_a_replica_has_the_layout_and_its_own_memory():
    originals = torch.randn(4, 6)[1:, ::2], torch.randn(3, 1).expand(3, 4), torch.randn(2, requires_grad=True) * 2
    for copy, original in zip(replicas(originals), originals, strict=True):
        assert torch.equal(copy, original) and copy.data_ptr() != original.data_ptr()
        assert (copy.stride(), copy.requires_grad) == (original.stride(), original.requires_grad)
