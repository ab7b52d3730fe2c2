"""The cost of tracing, in steps rather than seconds."""

import torch
from torch import nn

from conformance.guards.common import require_graphs
from conformance.harness.pytorch import compat
from conformance.kit import Holder, Need, Oracle, cases, check_call, each_kind, require

SMALL = {"length": 2, "given_state": False}


class Pass(nn.Module):
    def forward(self, x):
        return x.flip(-1)


class Chain(Holder):
    def __init__(self, rnn, links):
        super().__init__(rnn)
        self.links = nn.ModuleList(Pass() for _ in range(links))

    def forward(self, x):
        for link in self.links:
            x = link(x)
        return self.rnn(x)


def steps_for(case, target, model, **options):
    """The bytecode instructions that Dynamo traces for the first call, by function."""
    torch.compiler.reset()
    compiler = target.compiler()
    with compat.traced_steps() as steps:
        check_call(compiler(model), Oracle(model), case.inputs(**options))
    require_graphs(compiler, 1, "one call")
    require(steps["forward"], "no step of `forward` was traced")
    target.demand_evidence()
    return steps


@cases(each_kind(main=["gru", "lstm"], **SMALL), needs=Need.DYNAMO)
def test_module_call(case, target):
    """Calling a module that has no hooks costs no traced steps beyond its `forward`."""
    steps = steps_for(case, target, Chain(case.rnn(), 4))
    overhead = steps["_call_impl"] + steps["_wrapped_call_impl"]
    require(not overhead, f"{overhead} steps were traced through Module.__call__")


@cases(each_kind(main=["tanh"], **SMALL), needs=Need.DYNAMO)
def test_linear_in_modules(case, target):
    """The traced steps grow no faster than the number of modules."""
    few, some, many = (steps_for(case, target, Chain(case.rnn(), links)).total() for links in (2, 6, 14))
    require(many - some <= 2 * (some - few), f"2, 6 and 14 modules took {few}, {some} and {many} steps")


@cases(each_kind(main=["tanh", "gru", "lstm"], **SMALL), needs=Need.DYNAMO)
def test_unrolling(case, target):
    """The ATen graph that the target's back end gets from AOTAutograd does not grow with the length."""
    sizes = []

    def measure(graph, inputs):
        sizes.append(len(compat.lowered(graph, inputs, target.target.backend).graph.nodes))

    for length in (2, 4):
        torch.compiler.reset()
        model, compiler = case.model(), target.compiler()
        compiler.recorder.on_graph = measure
        check_call(compiler(model), Oracle(model), case.inputs(length=length))
        require_graphs(compiler, 1, "one call")
        target.demand_evidence()
    require(sizes[1] <= sizes[0], f"the graph has {sizes[0]} nodes at length 2 and {sizes[1]} at length 4")
