"""Ways in which real models hold and transform an RNN's weights."""

import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from conformance.harness.cases.layers import RNN_CLASSES, Flattens
from conformance.kit import (
    Holder,
    Need,
    cases,
    check_gradients,
    check_values,
    each_kind,
    make_rnn,
    rotating,
    with_grad,
    wrap,
)


class DropsWeights(Holder):
    """The weight-drop idiom: the recurrent weight is computed in `forward` and assigned to the module."""

    def __init__(self, rnn, mask):
        super().__init__(rnn)
        self.raw = nn.Parameter(rnn.weight_hh_l0.detach().clone())
        del rnn.weight_hh_l0
        rnn.weight_hh_l0 = self.raw.detach().clone()
        self.register_buffer("mask", mask)

    def forward(self, x):
        self.rnn.weight_hh_l0 = self.raw * self.mask
        return self.rnn(x)


class CallsFunctionally(Holder):
    def __init__(self, rnn, others):
        super().__init__(rnn.requires_grad_(False))
        self.others = nn.ParameterDict(dict(others.named_parameters()))

    def forward(self, x):
        return torch.func.functional_call(self.rnn, dict(self.others.items()), (x,))


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight.tanh()


def flattened(case):
    return Flattens(case.rnn())


def one_buffer(case):
    """Every weight is a view of one tensor, as cuDNN's flattening and some optimizers leave them."""
    model = case.model()
    weights = list(model.parameters())[::-1]
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(weights).detach(), weights)
    return model


def tied(case):
    model = case.model()
    model.rnn.weight_hh_l0_reverse = model.rnn.weight_hh_l0
    model.rnn.bias_hh_l0 = model.rnn.bias_ih_l0
    return model


def weight_norm(case):
    model = case.model()
    parametrizations.weight_norm(model.rnn, "weight_hh_l0")
    model.rnn.parametrizations.weight_hh_l0.original0.data *= 1.5
    return model


def weight_norm_hook(case):
    model = case.model()
    nn.utils.weight_norm(model.rnn, "weight_hh_l0")
    model.rnn.weight_hh_l0_g.data *= 1.5
    return model


def parametrized(case):
    model = case.model()
    parametrize.register_parametrization(model.rnn, "weight_ih_l0", Doubled())
    return model


def pruned(case):
    model = case.model()
    prune.l1_unstructured(model.rnn, "weight_hh_l0", amount=0.5)
    model.rnn.weight_hh_l0_orig.data *= 1.5
    return model


def weight_drop(case):
    rnn = case.rnn()
    return DropsWeights(rnn, 2 * case.randint(2, *rnn.weight_hh_l0.shape).to(case.config.dtype))


def functional_call(case):
    return CallsFunctionally(case.rnn(), case.rnn())


def subclass(case):
    class Rescaled(RNN_CLASSES[case.config.kind]):
        def forward(self, x, state=None):
            output, state = super().forward(x.flip(-1), state)
            return 2 * output, state

    return wrap(case.prepare(make_rnn(case.config, Rescaled)), case.config)


ARRANGEMENTS = (
    flattened,
    one_buffer,
    tied,
    weight_norm,
    weight_norm_hook,
    parametrized,
    pruned,
    weight_drop,
    functional_call,
    subclass,
)


def arranged(main, variants=lambda index: ()):
    for index, arrange in enumerate(ARRANGEMENTS):
        yield from each_kind(
            arrange.__name__.replace("_", "-"),
            main=main(index),
            variants=variants(index),
            needs=Need.NOTHING if arrange in (one_buffer, tied) else Need.PYTHON,
            arguments={"arrange": arrange},
            given_state=False,
            bidirectional=arrange is tied,
            length=2,
        )


@cases(
    arranged(
        main=lambda index: rotating(index + 3), variants=lambda index: rotating(index + 3) if index in (3, 6) else ()
    )
)
def test_weights(case, target, arrange):
    """The RNN computes with the weights that eager would use: flattened, shared, tied, derived or passed in."""
    check_values(target, arrange(case).eval(), case.inputs(), case.inputs())


@cases(arranged(main=lambda index: rotating(index + 2) if index % 2 == 0 else ()), needs=Need.GRADIENTS)
def test_gradients(case, target, arrange):
    """Gradients reach the parameters behind such weights."""
    check_gradients(case, target, arrange(case), lambda: with_grad(case.inputs()))
