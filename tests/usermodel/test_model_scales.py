"""On a user's model, no target passes with results that tell nothing, whatever the scale of the true ones."""

import copy

import pytest
import torch
from hypothesis import HealthCheck, example, given, seed, settings
from hypothesis import strategies as st
from torch import nn

from conformance import Target
from conformance.harness.core.failure import Outcome
from conformance.harness.targets.routes.builtin import BUILTIN
from conformance.harness.targets.subject import Subject
from conformance.harness.usermodel.cases import model_cases
from conformance.harness.usermodel.prepared import Inapplicable
from conformance.harness.usermodel.user_model import UserModel
from tests.support.own_models import Around

HEADS = {
    "logits": lambda z: z,
    "softmax": lambda z: z.softmax(-1),
    "log-softmax": lambda z: z.log_softmax(-1),
    "sigmoid": lambda z: (z - 6).sigmoid(),
    "offset": lambda z: z + 30,
    "last": lambda z: z[-1],
    "mean": lambda z: z[..., 0].mean(),
    "argmax": lambda z: z.argmax(-1),
}
MASKS = {
    "none": None,
    "fill": lambda z, at, value: z.masked_fill(at, value),
    "add": lambda z, at, value: z + value * at,
}


class Spoiled(Target):
    """`spoil(model, example, x)` takes the place of the model."""

    name, runs_on_torch, keeps_nesting = "spoiled", True, True

    def __init__(self, spoil):
        self.spoil = spoil

    def build(self, model, inputs):
        return lambda x: self.spoil(model, inputs[0], x)


def shuffled(tensor):
    return tensor.flatten()[torch.randperm(tensor.numel())].view(tensor.shape)


BROKEN = {
    "zeros": lambda model, example, x: tuple(map(torch.zeros_like, model(x))),
    "shuffles its results": lambda model, example, x: tuple(
        end if end.numel() == 1 else shuffled(end) for end in model(x)
    ),
    "shuffles its input": lambda model, example, x: model(shuffled(x)),
    "ignores its input": lambda model, example, x: model(example),
}


def made(head="logits", width=6, scale=1.0, mask="none", value=-1e4, dtype=torch.float32, x=None, entropy=0):
    def forward(self, x):
        z = self.head(self.rnn(x)[0])
        z = MASKS[mask](z, torch.arange(width) >= width // 2, value).to(dtype) if MASKS[mask] else z
        return HEADS[head](z) if head == "argmax" else scale * HEADS[head](z)

    torch.manual_seed(entropy)
    model = Around(forward, rnn=nn.GRU(4, 6), head=nn.Linear(6, width))
    return UserModel(model.to(dtype), ((torch.randn(3, 2, 4) if x is None else x).to(dtype),))


def verdict(model, target, name="values"):
    case = next(case for case in model_cases("m.py:make") if case.name == name)
    try:
        with torch.set_grad_enabled(name == "gradients"):
            case.requirement(case, Subject(target), given=copy.deepcopy(model))
    except Inapplicable:
        return "refused"
    except Outcome as outcome:
        return outcome.verdict
    return "pass"


@seed(0)
@settings(max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.fixed_dictionaries(
        {
            "head": st.sampled_from(list(HEADS)),
            "width": st.sampled_from([2, 6, 50, 8000]),
            "scale": st.sampled_from([1.0, 1e-6, 1e-3, 0.05, 100.0]),
            "mask": st.sampled_from(list(MASKS)),
            "value": st.sampled_from([-1e4, -10.0, -100.0, -6e4, -torch.inf]),
            "dtype": st.sampled_from([torch.float32, torch.float16, torch.bfloat16, torch.float64]),
            "entropy": st.integers(0, 1000),
        }
    )
)
@example({"head": "softmax", "width": 8000, "dtype": torch.float16})
@example({"mask": "fill", "dtype": torch.bfloat16})
def test_no_broken_target_passes_and_eager_does_unless_the_model_is_refused(drawn):
    model = made(**drawn)
    honest = verdict(model, BUILTIN["eager"])
    broken = {name: verdict(model, Spoiled(spoil)) for name, spoil in BROKEN.items()}
    if drawn.get("head") == "mean":  # one number has no other order
        del broken["shuffles its results"]
    assert honest in ("pass", "refused")
    assert broken == dict.fromkeys(broken, "wrong" if honest == "pass" else "refused")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "options",
    [
        {"head": "softmax", "width": 8000},
        {"mask": "fill"},
        {"mask": "add", "value": -100.0},
        {"scale": 1e-3},
        {"x": torch.ones(3, 2, 4)},
    ],
    ids=["softmax", "fill", "add", "small", "ones"],
)
def test_ordinary_models_are_judged_and_not_refused(options, dtype):
    model = made(**options, dtype=dtype)
    assert verdict(model, BUILTIN["eager"]) == "pass"
    assert verdict(model, Spoiled(BROKEN["ignores its input"])) == "wrong"


def test_a_small_result_that_is_off_by_a_thousandth_is_wrong():
    assert verdict(made(scale=1e-6), Spoiled(lambda model, _, x: (1.001 * model(x)[0],))) == "wrong"


@pytest.mark.parametrize("end", [lambda z: z[:0], torch.zeros_like, lambda z: z.bfloat16() + 1e4])
def test_a_model_on_which_nothing_could_fail_is_refused(end):
    model = UserModel(Around(lambda self, x: end(self.rnn(x)[0]), rnn=nn.GRU(4, 5)), (torch.randn(3, 2, 4),))
    assert verdict(model, BUILTIN["eager"]) == "refused"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_small_gradients_that_are_lost_are_wrong(dtype):
    def loses_the_rnns(model, example, x):
        hooks = [weight.register_hook(torch.zeros_like) for weight in model.model.rnn.parameters()]
        assert hooks
        return model(x)

    model = made(scale=1e-8, dtype=dtype)
    assert verdict(model, BUILTIN["eager"], "gradients") == "pass"
    assert verdict(model, Spoiled(loses_the_rnns), "gradients") == "wrong"
