"""Targets for the tests of whole runs. They need no warm-up of a route."""

import copy
import os
import signal
import time
from pathlib import Path

import torch

from conformance import Target
from conformance.kit import Need


class Logged(Target):
    """It notes each model in the file `built`, gets relu wrong, and waits at an LSTM while there is a file `hold`."""

    name, runs_on_torch = "logged", True

    def build(self, model, inputs):
        import sibling

        mode = next(module.mode for module in model.modules() if isinstance(module, torch.nn.RNNBase))
        with open("built", "a") as log:
            print(mode, file=log)
        while mode == "LSTM" and Path("hold").exists():
            time.sleep(0.05)
        return (lambda x, *state: model(x * sibling.FACTOR, *state)) if mode == "RNN_RELU" else model


class LateThenBroken(Target):
    """In float64 it interrupts pytest as its time limit does, and then answers rightly. Otherwise it raises."""

    name, runs_on_torch = "late-then-broken", True

    def build(self, model, inputs):
        if inputs[0].dtype != torch.float64:
            raise RuntimeError("it has no such kernel")
        os.kill(int(Path("pytest.pid").read_text()), signal.SIGALRM)
        while not Path("interrupted").exists():
            time.sleep(0.05)
        return model


class Frozen(Target):
    """It keeps the weights that it was built with."""

    name, runs_on_torch, expresses = "frozen", True, Target.expresses | Need.LIVE

    def build(self, model, inputs):
        return copy.deepcopy(model)


class Plain(Target):
    runs_on_torch = True

    def build(self, model, inputs):
        return model


logged, late_then_broken, frozen, plain = Logged(), LateThenBroken(), Frozen(), Plain("plain")
doubles_only = Plain("doubles-only", dtypes=["f64"])  # other cases get their verdict without being run
