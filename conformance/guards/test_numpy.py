"""NumPy arrays held by a module."""

import torch

from conformance.guards.common import require_graphs
from conformance.kit import Holder, Need, Oracle, cases, check_call, each_kind

SMALL = {"length": 2, "given_state": False}


class Normalises(Holder):
    def __init__(self, rnn, mean):
        super().__init__(rnn)
        self.mean = mean

    def forward(self, x):
        return self.rnn(x - torch.from_numpy(self.mean).to(x))


def draw_array(case):
    return case.randn(case.config.input_size).cpu().numpy()


def check_changes(case, target, change):
    model, compiler = Normalises(case.rnn(), draw_array(case)), target.compiler()
    built = compiler(model)
    for turn in range(4):
        check_call(built, Oracle(model), case.inputs(), f"with array {turn + 1}")
        change(model)
    require_graphs(compiler, 1, "four arrays of one shape")


@cases(each_kind(main=["gru", "lstm"], **SMALL), needs=Need.DYNAMO)
def test_replaced(case, target):
    """Another array of the same shape is used at once, without a recompile."""
    check_changes(case, target, lambda model: setattr(model, "mean", draw_array(case)))


@cases(each_kind(main=["tanh"], **SMALL), needs=Need.DYNAMO)
def test_mutated(case, target):
    """An array that is changed in place is used at once, without a recompile."""
    check_changes(case, target, lambda model: model.mean.__iadd__(draw_array(case)))
