"""Recurrences that are written with PyTorch's control flow, so that a graph need not unroll them.

Outside a compiler, each operator's meaning is spelled out in Python, since in eager it would start a compiler itself.
"""

import torch
from torch import nn

from conformance.harness.pytorch import compat
from conformance.kit import (
    CELL_KINDS,
    Holder,
    Need,
    cases,
    check_gradients,
    check_values,
    each_kind,
    leaves,
    make_cell,
    skip,
    with_grad,
)
from conformance.rnn.test_cells import CELL, loop_inputs

NEEDS = Need.PYTHON | Need.BRANCHES


def joined(state):
    return tuple(state) if len(state) == 2 else state[0]


class Scans(Holder):
    def forward(self, x, h, c=None):
        state = [h] if c is None else [h, c]

        def step(state, x):
            state = leaves(self.rnn(x, joined(state)))
            return state, state[0].clone()

        if torch.compiler.is_compiling():
            state, output = compat.scan(step, state, x)
            return (output, *state)
        outputs = []
        for row in x:
            state, output = step(state, row)
            outputs.append(output)
        return (torch.stack(outputs), *state)


class Stack(nn.Sequential):
    """Each layer takes the output of the one below, and all start from the same states."""

    output_names = Holder.output_names

    def forward(self, x, *state):
        for layer in self:
            x, *final = layer(x, *state)
        return (x, *final)


class Repeats(Holder):
    """Runs its module again and again from the last states, as often as an input says, as a decoder does."""

    output_names = ("h_n", "c_n")

    def forward(self, times, x, *state):
        def again(left, *state):
            results = self.rnn(x, joined(state))
            return (left - 1, *leaves(results)[-len(state) :])

        if torch.compiler.is_compiling():
            return tuple(compat.while_loop(lambda left, *state: left > 0, again, (times, *state))[1:])
        while times > 0:
            times, *state = again(times, *state)
        return tuple(state)


def scanning(case, **changes):
    if compat.scan is None:
        raise skip("this torch has no scan")
    return Scans(case.prepare(make_cell(case.config.but(**changes)))).eval()


@cases(each_kind(kinds=CELL_KINDS, main=["gru"]), needs=NEEDS | Need.DYNAMIC, axes=CELL)
def test_scan(case, target):
    """A cell under `scan` takes as many steps as each input has."""
    drawn = [loop_inputs(case.but(config=case.config.but(length=n), seed=case.seed + n)) for n in (3, 2, 9)]
    check_values(target, scanning(case), *drawn, dynamic=[{0: "length"}, *[{}] * len(case.config.state_sizes)])


@cases(each_kind(kinds=CELL_KINDS, main=["tanh"], length=2), needs=NEEDS | Need.GRADIENTS, axes=CELL)
def test_scan_gradients(case, target):
    """A cell's weights collect their gradient from every step of a `scan`, through a second `scan` above it too."""
    model = Stack(scanning(case), scanning(case, input_size=case.config.hidden_size))
    check_gradients(case, target, model, lambda: with_grad(loop_inputs(case)))


@cases(
    (case.but(own_axes={**CELL, "length": 1}) for case in each_kind("cell", kinds=CELL_KINDS, main=["lstm"])),
    each_kind("layers", main=["gru"], length=2),
    needs=NEEDS,
)
def test_while(case, target):
    """A cell or an RNN inside `while_loop` runs as often as the data says."""
    cell = case.axes["module"] == "cell"
    model = Repeats(case.prepare(make_cell(case.config)) if cell else case.rnn()).eval()

    def draw(times):
        inputs = [tensor[0].clone() if cell else tensor for tensor in case.inputs()]
        return (torch.tensor(times, device=case.device), *inputs)

    check_values(target, model, draw(2), draw(3), draw(1))
