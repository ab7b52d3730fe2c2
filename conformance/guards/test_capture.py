"""Capture with torch.compile's settings as they come, without `allow_rnn`."""

from conformance.guards.common import OUT_OF_THE_BOX, require_graphs
from conformance.harness.cases.layers import Flattens
from conformance.kit import KINDS, Need, Oracle, cases, check_call, each_kind


@cases(each_kind(main=KINDS, native=["gru"], smoke=["gru"], length=2), needs=Need.DYNAMO)
def test_default(case, target):
    """`torch.compile(model)` puts the RNN in a graph."""
    model = case.model()
    check_call(target.compiler(**OUT_OF_THE_BOX)(model), Oracle(model), case.inputs())


@cases(each_kind(main=KINDS, length=2), needs=Need.DYNAMO)
def test_fullgraph(case, target):
    """`torch.compile(model, fullgraph=True)` accepts an RNN."""
    model = case.model()
    check_call(target.compiler(allow_rnn=False)(model), Oracle(model), case.inputs())


@cases(each_kind(main=["lstm"], length=2), needs=Need.DYNAMO)
def test_bare(case, target):
    """The RNN module itself can be compiled, with no model around it."""
    rnn = case.rnn()
    check_call(target.compiler(**OUT_OF_THE_BOX)(rnn), Oracle(rnn), case.inputs()[:1])


@cases(each_kind(main=["lstm"], length=2, given_state=False), needs=Need.DYNAMO)
def test_flatten(case, target):
    """A call to `flatten_parameters` in `forward` does not break the graph."""
    model, compiler = Flattens(case.rnn()), target.compiler(**OUT_OF_THE_BOX)
    check_call(compiler(model), Oracle(model), case.inputs())
    target.demand_evidence()
    require_graphs(compiler, 1, "one call")
