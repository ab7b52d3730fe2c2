"""Bad inputs. What eager rejects, a target rejects too, by raising and not by dying."""

import torch
from torch import nn

from conformance.kit import (
    CELL_KINDS,
    Need,
    Oracle,
    Outcome,
    Verdict,
    cases,
    check_call,
    check_values,
    each_kind,
    make_cell,
    wrap,
)
from conformance.rnn.test_cells import ONE_STEP
from conformance.rnn.test_packed import Padded

REFUSALS = {"watches": "refusals"}


class CallsOperator(nn.Module):
    """Calls the ATen operator itself, without the checks of the module's `forward`."""

    def __init__(self, rnn, kind):
        super().__init__()
        self.rnn, self.kind = rnn, kind

    def forward(self, x, h):
        weights = [weight for layer in self.rnn.all_weights for weight in layer]
        operator = getattr(torch, {"tanh": "rnn_tanh", "relu": "rnn_relu", "gru": "gru"}.get(self.kind, "lstm"))
        state = (h, h) if self.kind == "lstm" else h
        return operator(x, state, weights, True, 1, 0.0, False, False, False)[0]


class CallsModule(CallsOperator):
    """The same, in a form that the oracle can follow."""

    def forward(self, x, h):
        return self.rnn(x, (h, h) if self.kind == "lstm" else h)[0]


def check_rejections(target, model, draw, bad):
    """`bad` maps a description to the inputs.

    The harmless ones go first. A kernel that checks nothing then gets a steady `wrong`, not an occasional `crash`.
    """
    oracle = Oracle(model)
    built = check_values(target, model, draw(), draw())
    for description, inputs in bad.items():
        built.refuses(description, inputs)
    check_call(built, oracle, draw(), "after rejecting a bad input")


@cases(each_kind(main=[], variants=["lstm", "gru"], length=2), axes=REFUSALS)
def test_sequence(case, target):
    """A sequence with the wrong number of features, rank or dtype, or with no steps, is rejected."""
    x, *state = case.inputs()
    bad = {
        "an input with a feature too few": case.inputs(input_size=case.config.input_size - 1),
        "an input with a feature too many": case.inputs(input_size=case.config.input_size + 1),
        "an input of rank 4": (x[None], *state),
        "an integer input": (x.long(), *state),
        "a sequence of length 0": (x[:0], *state),
    }
    check_rejections(target, case.model(), case.inputs, bad)


@cases(each_kind(main=["relu"], variants=["lstm"], length=2), axes=REFUSALS)
def test_state(case, target):
    """An initial state of the wrong size is rejected, even where it could be broadcast."""
    x, h, *rest = case.inputs()
    bad = {
        "a state with a layer too many": (x, torch.cat([h, h]), *rest),
        "a state for a larger batch": (x, torch.cat([h, h], 1), *rest),
        "a state for a batch of 1": (x, h[:, :1].clone(), *rest),
        "a state that is too wide": (x, torch.cat([h, h], 2), *rest),
    }
    check_rejections(target, case.model(), case.inputs, bad)


@cases(each_kind(kinds=CELL_KINDS, main=["lstm"], input_size=1, hidden_size=1, batch=1), axes=REFUSALS | ONE_STEP)
def test_cell_state_rank(case, target):
    """A cell rejects a state whose rank is not that of its input."""

    def draw():
        return tuple(tensor[0].clone() for tensor in case.inputs())

    x, *state = draw()
    model = wrap(case.prepare(make_cell(case.config)), case.config).eval()
    bad = {"an unbatched state for a batch": (x, *(part[0] for part in state))}
    if case.config.kind in ("gru", "lstm"):  # RNNCell broadcasts this one
        bad["a batched state for an unbatched input"] = (x[0], *state)
    check_rejections(target, model, draw, bad)


@cases(
    each_kind(kinds=CELL_KINDS, main=["lstm"], length=1, hidden_size=256, batch=2),
    needs=Need.PYTHON,
    axes=REFUSALS | {"module": "operator"},
)
def test_operator_state(case, target):
    """The ATen operator rejects a state that is too small for the batch, rather than reading past its end."""
    model, (_, h, *_) = CallsOperator(case.rnn(), case.config.kind).eval(), case.inputs()
    oracle, bad = Oracle(CallsModule(model.rnn, model.kind)), (case.randn(1, 65536, case.config.input_size), h)
    # A route for fixed shapes shows these inputs to the operator only if it was built for them.
    try:
        target.build(model, bad).refuses("a state for 2 of 65536 sequences", bad)
    except Outcome as outcome:
        if outcome.verdict != Verdict.ERROR:
            raise
    torch.compiler.reset()
    built = target.build(model, case.inputs()[:2])
    check_call(built, oracle, case.inputs()[:2])
    built.refuses("after a good call, a state for 2 of 65536 sequences", bad)
    check_call(built, oracle, case.inputs()[:2], "after rejecting a bad input")


@cases(each_kind(main=["gru"], length=4, given_state=False), axes=REFUSALS | {"input": "packed"})
def test_lengths(case, target):
    """Lengths that are 0 or negative, longer than the input, or unsorted where sorted ones are due, are rejected."""

    def draw(*lengths):
        return (*case.inputs(), torch.tensor(lengths or (4, 3, 3, 2, 1)))

    bad = {
        "lengths that are not sorted": draw(4, 2, 3, 3, 1),
        "a length of 0": draw(4, 3, 3, 2, 0),
        "a negative length": draw(4, 3, 3, 2, -1),
        "a length beyond the input's": draw(6, 3, 3, 2, 1),
    }
    check_rejections(target, Padded(case.rnn(), enforce_sorted=True).eval(), draw, bad)
