"""What is left outside a delegate, on decomposed programs that stand for ExecuTorch's."""

import pytest
import torch
from torch import nn

from conformance.evidence import Delegate, outside_the_delegate
from conformance.rnn.networks import Detector

WORK = ("addmm", "add", "bmm", "mm", "mul", "sub", "sigmoid", "tanh")


def executorch_call_delegate(*arguments):
    raise NotImplementedError


def lowered(model, *inputs, takes):
    """The program, and its decomposition with a delegate's call for each node that `takes` accepts."""
    program = torch.export.export(model.eval(), inputs)
    edge = program.run_decompositions()
    for node in edge.graph.nodes:
        modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        if node.op == "call_function" and takes(node.target.__name__.partition(".")[0], modules):
            node.target = executorch_call_delegate
    return program, edge


def detector(takes):
    return lowered(Detector(), torch.randn(2, 8), torch.randn(2, 2, 10), takes=takes)


def test_glue_and_other_layers_may_stay_outside():
    assert outside_the_delegate(*detector(lambda op, modules: op in WORK and "gru" in modules)) is None


def test_the_operators_that_are_left_are_named():
    reason = outside_the_delegate(*detector(lambda op, modules: op in WORK and op not in ("tanh", "sub")))
    assert reason == "portable kernels ran the RNN's sub, tanh, outside the delegate"


def test_an_operator_that_lost_its_module_is_not_excused():
    program, edge = detector(lambda op, modules: op in WORK and "gru" in modules)
    next(node for node in edge.graph.nodes if "sigmoid" in str(node.target)).meta.pop("nn_module_stack")
    assert "RNN's sigmoid," in outside_the_delegate(program, edge)


class Written(nn.Module):
    """A recurrence that no operator or class gives away, partly in a branch, beside arithmetic on integers."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x, lengths):
        h = self.linear(x)
        return torch.cond(lengths.sum() > 0, lambda h: h.tanh(), lambda h: h.clone(), (h,)).double(), lengths * 2


def test_all_arithmetic_counts_where_no_rnn_is_known():
    programs = lowered(Written(), torch.randn(2, 3), torch.tensor([1, 2]), takes=lambda op, modules: False)
    assert "RNN's addmm, tanh," in outside_the_delegate(*programs)


def test_a_program_without_a_delegate_does_not_pass():
    programs = lowered(nn.Flatten(0), torch.randn(2, 3), takes=lambda op, modules: False)
    assert outside_the_delegate(*programs) == "the program calls no delegate"


def test_a_partitioner_is_given_as_a_function():
    with pytest.raises(TypeError, match="partitioner must be a function that makes one, not list"):
        Delegate([])
