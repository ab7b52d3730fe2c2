"""`python-loops` on other people's recurrences, unchanged: tox -e models."""

import functools
import importlib

import pytest
import torch
from torch import nn

from conformance import shims
from tests.support import third_party_models  # noqa: F401 (it lets SpeechBrain import torchaudio)
from tests.support.loop_routes import assert_same, built

SPEECHBRAIN, TORCHRL = "speechbrain.nnet.RNN", "torchrl.modules.tensordict_module.rnn"


def made(module, name, *arguments, **options):
    return lambda: getattr(importlib.import_module(module), name)(*arguments, **options)


class Decodes(nn.Module):
    def __init__(self, attention, **options):
        super().__init__()
        make = made(SPEECHBRAIN, "AttentionalRNNDecoder", "gru", attention, 6, 5, 1, 4, 4, **options)
        self.decoder = make()

    def forward(self, x):
        return self.decoder(x, x.tanh(), torch.ones_like(x[:, 0, 0]))


def mamba():
    package = importlib.import_module("mambapy.mamba")
    return package.Mamba(package.MambaConfig(d_model=4, n_layers=1, d_state=2, pscan=False))


def ltc():
    return made("ncps.torch", "LTC", 4, made("ncps.wirings", "AutoNCP", 6, 2)(), ode_unfolds=2)()


# Each takes [batch, length, 4]. SpeechBrain's layers branch on whether the batch is the one that they were made for.
FIRST = {
    "ncps-cfc": made("ncps.torch", "CfC", 4, 6, backbone_units=8),
    "speechbrain-ligru": made(SPEECHBRAIN, "LiGRU", 6, (1, 5, 4)),
    "speechbrain-decoder": functools.partial(Decodes, "content"),
    "torchrl-lstm": made(TORCHRL, "LSTM", 4, 6, num_layers=2, batch_first=True),
}
MORE = {
    "ncps-ltc": ltc,
    "speechbrain-sligru": made(SPEECHBRAIN, "SLiGRU", 6, (1, 5, 4)),
    "speechbrain-quasi-rnn": made(SPEECHBRAIN, "QuasiRNN", 6, (1, 5, 4)),
    "speechbrain-location-decoder": functools.partial(Decodes, "location", channels=2, kernel_size=1),
    "torchrl-gru": made(TORCHRL, "GRU", 4, 6, batch_first=True),
    "mambapy-mamba": mamba,
    "torchrecurrent-mgu": made("torchrecurrent", "MGU", 4, 6, batch_first=True),
    "torchrecurrent-lem": made("torchrecurrent", "LEM", 4, 6, batch_first=True),
}
RUNS = [(name, route) for name in FIRST for route in ("export", "onnx", "compile")]
RUNS += [(name, route) for name in MORE for route in ("export", "onnx")]


@pytest.mark.parametrize(("name", "route"), RUNS)
def test_it_takes_other_lengths_and_another_batch(name, route):
    torch.manual_seed(0)
    model = (FIRST | MORE)[name]().eval()
    # The LTC reads its weights from a dict, so an export makes them constants, as stock PyTorch's does.
    gradients = route != "onnx" and name != "ncps-ltc"
    with shims.applied("all"):
        program = built(route, model, torch.randn(3, 5, 4))
        for batch, length in ((3, 2), (3, 9), (4, 200)):
            assert_same(program, model, torch.randn(batch, length, 4), gradients)
