"""The operator that `torch.compile` gets for inference, and its C++ loop."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.library import opcheck

from conformance import shims
from conformance.harness.core.values import leaves
from conformance.shims.kernels.inference_op import rnn_inference
from conformance.shims.kernels.small_layers import is_small, run_small

KINDS = {"rnn_tanh": nn.RNN, "rnn_relu": partial(nn.RNN, nonlinearity="relu"), "gru": nn.GRU, "lstm": nn.LSTM}


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    ("features", "hidden", "batch", "layers", "ways", "bias"),
    [(1, 1, 1, 1, 1, True), (5, 11, 7, 2, 2, True), (33, 40, 4, 3, 1, False), (3, 16, 0, 1, 2, True)],
)
def test_the_loop_gives_eagers_results(name, features, hidden, batch, layers, ways, bias):
    rnn = KINDS[name](features, hidden, layers, bias=bias, bidirectional=ways == 2)
    x = torch.randn(batch, 6, features).transpose(0, 1)
    x[3, 1:2, 0], x[2, 2:3, 0] = torch.nan, torch.inf
    state = [torch.randn(layers * ways, batch, hidden) for _ in range(1 + (name == "lstm"))]
    found = run_small(name, x, state, list(rnn.parameters()), bias, layers, ways)
    expected = rnn.double()(x.double(), tuple(s.double() for s in state) if name == "lstm" else state[0].double())
    torch.testing.assert_close(found, leaves(expected), check_dtype=False, equal_nan=True, rtol=1e-5, atol=2e-6)


@pytest.mark.slow
def test_its_tanh_keeps_its_digits_at_every_size():
    sizes = torch.cat([torch.logspace(-30, 30, 200), torch.linspace(0, 1, 2000)])
    x = torch.cat([sizes, -sizes]).view(1, -1, 1)
    found = run_small("rnn_tanh", x, [], [torch.ones(1, 1), torch.zeros(1, 1)], False, 1, 1)[0]
    torch.testing.assert_close(found, x.double().tanh(), check_dtype=False, rtol=1e-6, atol=0)


def test_the_loop_is_not_given_what_it_would_misread():
    x, weights = torch.zeros(2, 2, 3), list(nn.LSTM(3, 4).parameters())
    for given, params in [
        (x.double(), weights),
        (x, [*weights[:3], weights[3][1:]]),
        (x, list(nn.LSTM(3, 4, proj_size=2).parameters())),
        (x, list(nn.LSTM(3, 256).parameters())),
    ]:
        assert not is_small("lstm", given, params, True, 1, 1)


def test_the_operator():
    weights = [weight.detach() for weight in nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2).parameters()]
    arguments = "lstm", torch.randn(5, 2, 3), [], weights, True, 2, 2, False
    opcheck(rnn_inference, arguments, test_utils=["test_schema", "test_faketensor"])


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=[pytest.mark.slow, pytest.mark.long])])
def test_a_state_of_zeros_that_is_written_to_is_passed_on(backend):
    rnn, x = nn.LSTM(3, 4, batch_first=True), torch.randn(2, 5, 3)

    def model(x):
        h, c = torch.zeros(1, 2, 4), torch.zeros(1, 2, 4)
        first = rnn(x, (h, c))
        c[0, 1].add_(1)
        return first, rnn(x, (h, c)), rnn(x, (h, torch.full_like(h, 2.0)))

    with shims.applied("all"):
        torch.testing.assert_close(torch.compile(model, backend=backend, fullgraph=True)(x), model(x))
