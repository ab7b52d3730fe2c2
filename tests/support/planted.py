"""Targets with one fault at a chosen layer, direction and step: `tests.support.planted:kernel_state_1_reverse_2`.

The first word is `kernel` or `whole`. A fault in the `state` is carried on, one in the `output` is only written out,
and one in the `final` state is only returned.
"""

from functools import cache

import numpy as np
import torch

from conformance import kernel_target
from examples.numpy_kernel import layer
from tests.support.honest import Runtime
from tests.support.mutants.situation import Situated

ERROR, INPUT_SIZE = 0.25, 7


def _kernel(name, spoils, depth, backwards, step):
    calls = []  # of a model's call, which begins with the one layer whose input has that size

    def faulty(kind, x, state, weights, lengths, reverse):
        if x.shape[2] == INPUT_SIZE and not reverse:
            calls.clear()
        calls.append(reverse)
        if (calls.count(False) - 1, reverse) != (depth, backwards):
            return layer(kind, x, state, weights, lengths, reverse)
        output = np.empty((len(x), *state[0].shape), x.dtype)
        for t in range(len(x))[:: -1 if reverse else 1]:
            left = None if lengths is None else lengths - t
            _, state = layer(kind, x[t : t + 1], state, weights, left, reverse)
            wrong = (state[0] + ERROR).astype(x.dtype)
            output[t] = wrong if t == step and spoils != "final" else state[0]
            state = (wrong, *state[1:]) if t == step and spoils == "state" else state
        return output, (wrong, *state[1:]) if spoils == "final" else state

    return kernel_target(name, faulty)


def _whole(name, spoils, depth, backwards, step):
    class Faulty(Situated):
        def planted(self, where):
            return ERROR * ((spoils, depth, backwards) == (where, self.depth, self.reverse))

        def advance(self, x, state, weights):
            h, *rest = super().advance(x, state, weights)
            return (h + self.planted("state") * (self.t == step), *rest)

        def sweep(self, x, state, weights, lengths):
            output, (h, *rest) = super().sweep(x, state, weights, lengths)
            at_step = (torch.arange(len(x)) == step).to(x)[:, None, None]
            return output + self.planted("output") * at_step, (h + self.planted("final"), *rest)

    return Runtime(name, Faulty)


@cache
def __getattr__(name):
    if not name.startswith(("kernel_", "whole_")):
        raise AttributeError(name)
    target, spoils, depth, direction, step = name.split("_")
    return {"kernel": _kernel, "whole": _whole}[target](name, spoils, int(depth), direction == "reverse", int(step))
