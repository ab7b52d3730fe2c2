"""Graph breaks. A compiler may leave an RNN to eager, but must compile the code around it, and get it right."""

import torch
from torch import nn

from conformance.guards.common import OUT_OF_THE_BOX
from conformance.kit import Case, Holder, Need, Oracle, cases, check_call, check_step, each_kind, require


class Sandwich(Holder):
    def __init__(self, rnn, config):
        super().__init__(rnn)
        self.before, self.after = nn.Linear(config.input_size, config.input_size), nn.Linear(config.output_size, 4)

    def forward(self, x):
        x = self.before(x).sin()
        self.rnn.flatten_parameters()
        output, state = self.rnn(x)
        return self.after(output).cos(), state


class SetsStorage(nn.Module):
    """Points a tensor at a storage, as an RNN does with its weights when it flattens them."""

    def __init__(self, width):
        super().__init__()
        self.before, self.after = nn.Linear(width, width), nn.Linear(width, 4)
        self.register_buffer("flat", torch.linspace(1, 2, 2 * width))

    def forward(self, x):
        x = self.before(x).sin()
        scale = self.flat.new_empty(0)
        scale.set_(self.flat.untyped_storage(), 2, (x.shape[-1],), (1,))
        return self.after(x * scale).cos()


def check_resumes(case, target, model):
    compiler, oracle = target.compiler(**OUT_OF_THE_BOX, evidence=False), Oracle(model.train())
    if Need.GRADIENTS in case.needs:
        check_step(case, compiler(model), oracle, case.inputs)
    else:
        check_call(compiler(model), oracle, case.inputs())
    executed = {node.op for graph in compiler.recorder.executed for node in graph.nodes}
    require("sin" in executed, "the code before the break is in no graph")
    require("cos" in executed, "the code after the break is in no graph")


SMALL = {"length": 2, "given_state": False}


@cases(
    each_kind(main=["gru", "lstm"], **SMALL),
    each_kind("training", main=["lstm"], needs=Need.GRADIENTS, **SMALL),
    needs=Need.DYNAMO,
)
def test_around_rnn(case, target):
    """The code before and after an RNN is compiled, and every parameter gets its gradient."""
    check_resumes(case, target, case.prepare(Sandwich(case.rnn(), case.config)))


NO_RNN = {**dict.fromkeys(Case().config.axes), "module": "none", "dtype": "f32"}


@cases([Case(), Case("training", needs=Need.GRADIENTS)], needs=Need.DYNAMO, axes=NO_RNN)
def test_set_storage(case, target):
    """The code before and after `Tensor.set_` with a storage is compiled, and every parameter gets its gradient."""
    case = case.but(config=case.config.but(**SMALL))
    check_resumes(case, target, case.prepare(SetsStorage(case.config.input_size)))
