"""RNNCell, GRUCell and LSTMCell."""

from functools import partial

import torch
from torch import Tensor

from conformance.kit import (
    CELL_KINDS,
    Holder,
    Need,
    Oracle,
    cases,
    check_call,
    check_gradients,
    check_values,
    each_kind,
    make_cell,
    with_grad,
    wrap,
)

each_cell = partial(each_kind, kinds=CELL_KINDS)
CELL = {"module": "cell", **dict.fromkeys(["layers", "direction", "batch_first", "dropout"])}
ONE_STEP = {**CELL, "length": 1}


class Loop(Holder):
    def forward(self, x: Tensor, h: Tensor):
        outputs = []
        for step in x.unbind(0):
            h = self.rnn(step, h)
            outputs.append(h)
        return torch.stack(outputs), h


class LstmLoop(Holder):
    def forward(self, x: Tensor, h: Tensor, c: Tensor):
        outputs = []
        for step in x.unbind(0):
            h, c = self.rnn(step, (h, c))
            outputs.append(h)
        return torch.stack(outputs), (h, c)


def loop_model(case):
    return (LstmLoop if case.config.kind == "lstm" else Loop)(case.prepare(make_cell(case.config))).eval()


def loop_inputs(case):
    x, *state = case.inputs()
    return (x, *(part[0].clone() for part in state))


@cases(
    each_cell(variants=["gru"], smoke=["gru", "lstm"]),
    each_cell("nobias-nostate", main=["relu"], bias=False, given_state=False),
    each_cell("unbatched", main=["lstm"], batched=False),
    each_cell("wide", main=[], hidden_size=33, input_size=17, batch=9),
    *(each_cell(precision, main=[], precision=precision) for precision in ("f64", "f16", "bf16")),
    axes=ONE_STEP,
)
def test_step(case, target):
    """A cell takes one step of the documented recurrence."""
    model = wrap(case.prepare(make_cell(case.config)), case.config).eval()
    example, judged = (tuple(tensor[0].clone() for tensor in case.inputs()) for _ in range(2))
    oracle = Oracle(model, names=("h", "c"))
    check_call(target.build(model, example), oracle, judged)


@cases(each_cell(main=["tanh"], variants=["lstm"]), axes=CELL)
def test_loop(case, target):
    """A cell in a Python loop carries its state from step to step."""
    check_values(target, loop_model(case), loop_inputs(case), loop_inputs(case))


@cases(each_cell(main=["gru", "lstm"], length=2), needs=Need.GRADIENTS, axes=CELL)
def test_gradients(case, target):
    """A cell's weights collect their gradient from every step of a loop."""
    check_gradients(case, target, loop_model(case), lambda: with_grad(loop_inputs(case)))
