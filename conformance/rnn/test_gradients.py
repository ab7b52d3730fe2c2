"""Backward passes."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from conformance.kit import (
    Need,
    Oracle,
    as_programs,
    away_from_kinks,
    cases,
    check_backward,
    check_gradients,
    check_result,
    check_step,
    draw_cotangents,
    each_kind,
    play,
    with_grad,
)


class Checkpointed(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.output_names = inner, inner.output_names

    def forward(self, *inputs):
        return checkpoint(self.inner, *inputs, use_reentrant=False)


def _draw(case, only=None):
    return lambda: with_grad(case.inputs(), only)


@cases(
    as_programs(
        each_kind(main=["relu", "lstmp"], variants=["lstm"], native=["tanh"], smoke=["gru"]),
        each_kind("bi-l2", main=["tanh"], bidirectional=True, layers=2, length=2),
        each_kind("nobias-batchfirst", main=["relu"], bias=False, batch_first=True, bidirectional=True),
        each_kind("unbatched-nostate", main=[], batched=False, given_state=False, layers=3),
        each_kind("length1", main=[], length=1, batch=1),
        each_kind("wide", main=[], hidden_size=33, projection=17, batch=35, input_size=18),
        each_kind("long", main=[], length=35, batch=2),
        each_kind("f64", main=["tanh"], precision="f64"),
        each_kind("f16", main=["relu"], precision="f16", batch=2),
        each_kind("bf16", main=["gru"], precision="bf16", batch=2),
        derivative="backward",
    ),
    needs=Need.GRADIENTS,
)
def test_all(case, target, recipe):
    """The input, the initial states and every weight get the gradient that the equations imply."""
    play(case, target, recipe)


@cases(
    each_kind("weights", native=["lstm"], smoke=["lstm"], length=2, arguments={"inputs": (), "trained": "_l"}),
    each_kind("input", main=["lstmp"], length=2, arguments={"inputs": (0,), "trained": "nothing"}),
    each_kind("state", main=["lstm"], length=2, arguments={"inputs": (1, 2), "trained": "nothing"}),
    each_kind("biases", main=["tanh"], length=2, arguments={"inputs": (), "trained": "bias"}),
    each_kind("recurrent", main=[], length=2, arguments={"inputs": (0,), "trained": "weight_hh"}),
    each_kind("last-layer", main=[], length=2, layers=2, arguments={"inputs": (), "trained": "_l1"}),
    needs=Need.GRADIENTS,
)
def test_only(case, target, inputs, trained):
    """Any subset of the inputs and weights may require a gradient."""
    model = case.model()
    for name, weight in model.named_parameters():
        weight.requires_grad_(trained in name)
    check_gradients(case, target, model, _draw(case, inputs))


@cases(each_kind(main=["lstm"], length=2), needs=Need.GRADIENTS)
def test_each_result(case, target):
    """A loss may use any one of the results alone."""
    model = case.model().train()
    oracle = Oracle(model)
    built = target.build(model, _draw(case)())
    for position in range(1 + len(case.config.state_sizes)):
        check_step(case, built, oracle, _draw(case), through=[position])


@cases(each_kind(main=["gru"], length=2), needs=Need.GRADIENTS)
def test_interleaved(case, target):
    """Two forward passes may precede their backward passes, and a retained graph may be used twice."""
    model = case.model().train()
    oracle = Oracle(model)
    built = target.build(model, _draw(case)())
    draws = [away_from_kinks(oracle, _draw(case), case.config.dtype) for _ in range(2)]
    passes = [(inputs, built(*inputs)) for inputs in draws]
    for inputs, results in passes:
        truth = oracle(*inputs)
        check_result(results, truth)
        for retain in (True, False):
            check_backward(built, oracle, results, inputs, draw_cotangents(case, truth.values), retain_graph=retain)


@cases(each_kind(main=["relu"], length=2), needs=Need.GRADIENTS)
def test_scaled(case, target):
    """Gradients scale with the loss, as loss scaling needs: none is clipped, and none is flushed to zero."""
    model = case.model()  # in eval mode, which has gradients too
    oracle = Oracle(model.train(case.device != "cpu"))  # except in cuDNN
    built = target.build(model, _draw(case)())
    for scale in (2.0**16, 2.0**-30):
        inputs = away_from_kinks(oracle, _draw(case), case.config.dtype)
        truth, results = oracle(*inputs), built(*inputs)
        check_result(results, truth)
        cotangents = draw_cotangents(case, truth.values)
        found = built.gradients(results, [scale * weight for weight in cotangents], oracle.sources(inputs))
        check_result(tuple(g / scale for g in found), oracle.gradients(inputs, cotangents), f"loss x {scale:g}")


@cases(each_kind(main=["tanh", "lstm"], length=2), needs=Need.GRADIENTS | Need.LIVE)
def test_checkpoint(case, target):
    """Activation checkpointing gives the same gradients."""
    check_gradients(case, target, Checkpointed(case.model()), _draw(case))


@cases(each_kind(main=["gru"], length=2), needs=Need.GRADIENTS)
def test_optimizer(case, target):
    """Each of several optimizer steps sees the weights that the last one left."""
    model = case.model().train()
    oracle = Oracle(model)
    built = target.build(model, _draw(case)())
    names = [name for name, _ in model.named_parameters()]
    weights, mirror = (
        [dict(owner.named_parameters())[name] for name in names] for owner in (built.module, oracle.module)
    )
    optimizer = torch.optim.SGD(weights, lr=0.01, momentum=0.9)
    for _ in range(4):
        gradients = check_step(case, built, oracle, _draw(case))
        for weight, gradient in zip(weights, gradients[-len(weights) :], strict=True):
            weight.grad = gradient
        optimizer.step()
        with torch.no_grad():
            for reference, weight in zip(mirror, weights, strict=True):
                reference.copy_(weight)
