"""`conformance.testing`, as another project's tests call it."""

import copy

import pytest
import torch
from torch import nn

from conformance import Need, Target, Tier, compile_target, onnx_target
from conformance.evidence import load_in_onnx_runtime
from conformance.testing import assert_conforms

LENGTH = ({0: torch.export.Dim("length")},)


class Copying(Target):
    name, runs_on_torch, tier, expresses = "copying", True, Tier.ALL, Target.expresses | Need.GRADIENTS

    def __init__(self, change=lambda x: x):
        self.change = change

    def build(self, model, inputs):
        return lambda x: model(self.change(x))


def in_onnx():
    return onnx_target("acme", load_in_onnx_runtime, "legacy")


@pytest.mark.parametrize(("target", "trains"), [("eager", True), (Copying(), True), (in_onnx(), False)])
def test_a_right_target_passes_and_leaves_the_model_and_the_generator_alone(target, trains):
    model, x = nn.GRU(4, 5), torch.randn(3, 2, 4, requires_grad=trains)
    weights, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert assert_conforms(target, model, x, LENGTH) is None
    torch.testing.assert_close(model.state_dict(), weights)
    assert model.training and model.weight_hh_l0.grad is None and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (Copying(lambda x: x.flip(0)), r"values on copying: wrong \(compare\)\ncall 1: result\[0\] is off by"),
        (Copying(lambda x: x[:3]), "dynamic on copying: wrong .*\n.* has shape"),
        (Copying(lambda x: 2 * x - x.detach()), "gradients on copying: wrong .*\n.*the gradient of input 0"),
        (Copying(lambda x: {}["board"]), "error .*\nKeyError: 'board'"),
        (compile_target("forwards", "eager"), "fallback .*\nPyTorch still ran aten::gru"),
    ],
)
def test_any_other_verdict_is_an_assertion_error(target, words):
    with pytest.raises(AssertionError, match=words):
        assert_conforms(target, nn.GRU(4, 5), (torch.randn(3, 2, 4, requires_grad=True),), LENGTH)


@pytest.mark.parametrize(
    ("target", "inputs", "words"),
    [
        ("nobody", torch.ones(3, 2, 4), "Unknown target"),
        ("eager", torch.ones(3, 2, 9), "fails in eager"),
        ("eager", (), "no tensor"),
        (in_onnx(), torch.randn(3, 2, 4, requires_grad=True), "cannot express gradients"),
    ],
)
def test_a_wrong_call_is_no_verdict(target, inputs, words):
    with pytest.raises(ValueError, match=words):
        assert_conforms(target, nn.GRU(4, 5), inputs)


def test_a_declaration_that_is_made_between_two_calls_holds():
    target, model, x = in_onnx(), nn.GRU(4, 5), torch.randn(3, 2, 4)
    assert_conforms(target, model, x)
    with pytest.raises(AssertionError, match="the host ran it"):
        assert_conforms(target.declare(evidence=lambda: "the host ran it"), model, x)


def test_ctrl_c_is_no_verdict():
    def interrupt(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        assert_conforms(Copying(interrupt), nn.GRU(4, 5), torch.randn(3, 2, 4))
