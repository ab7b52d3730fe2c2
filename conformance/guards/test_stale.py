"""Changes to a module after it was compiled."""

import torch
from torch import nn
from torch.nn.utils import parametrizations

from conformance.kit import Need, Oracle, cases, check_call, each_kind, rotating

# Each change may return the options under which the next inputs must be drawn.


def in_place(case, model):
    model.rnn.weight_hh_l0.mul_(-1.5)


def data_in_place(case, model):
    """Leaves the version counter as it was."""
    model.rnn.bias_hh_l0.data.add_(0.5)


def data_assigned(case, model):
    model.rnn.weight_ih_l0.data = case.rnn().weight_ih_l0.data


def new_parameter(case, model):
    model.rnn.weight_hh_l0 = nn.Parameter(case.rnn().weight_hh_l0.detach())


def registered(case, model):
    """Goes around `__setattr__`, which is what keeps the module's list of flat weights up to date."""
    model.rnn.register_parameter("weight_hh_l0", nn.Parameter(case.rnn().weight_hh_l0.detach()))


def state_dict(case, model):
    model.load_state_dict(case.model().state_dict())


def state_dict_assigned(case, model):
    model.load_state_dict(case.model().state_dict(), assign=True)


def from_vector(case, model):
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(case.model().parameters()), model.parameters())


def parametrized(case, model):
    parametrizations.weight_norm(model.rnn, "weight_hh_l0")
    model.rnn.parametrizations.weight_hh_l0.original0.mul_(2)


def new_module(case, model):
    model.rnn = case.rnn()


def dtype(case, model):
    case.place(model, torch.float64)
    return {"precision": "f64"}


def batch_first(case, model):
    """The input keeps its shape, so only the attribute tells that its axes have swapped."""
    model.rnn.batch_first = True
    return {"batch_first": True, "length": case.config.batch, "batch": case.config.length}


def mode(case, model):
    model.train()


def dropout(case, model):
    model.rnn.dropout = 1.0


CHANGES = (
    *(data_in_place, data_assigned, new_parameter, registered, state_dict, state_dict_assigned),
    *(from_vector, parametrized, new_module, dtype, batch_first, in_place),
)


def changed(change, **options):
    name = change.__name__.replace("_", "-")
    return each_kind(name, arguments={"change": change}, length=2, batch=3, given_state=False, **options)


@cases(
    *(
        changed(change, main=rotating(index + 2), smoke=[] if index else ["gru"])
        for index, change in enumerate(CHANGES)
    ),
    changed(mode, main=["gru"], layers=2, dropout=1.0),
    changed(dropout, main=["tanh"], layers=2),
    needs=Need.LIVE,
)
def test_stale(case, target, change):
    """The call after a change to the weights, dtype, mode or attributes follows that change."""
    model = case.model().train(change is dropout)
    oracle = Oracle(model)
    built = target.build(model, case.inputs())
    check_call(built, oracle, case.inputs(), "before the change")
    options = change(case, model) or {}
    check_call(built, Oracle(model), case.inputs(**options), "after the change")
