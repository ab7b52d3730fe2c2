"""A user's own model, which `--model` names."""

from contextlib import suppress

from conformance.harness.kit import Outcome, assert_conforms
from conformance.harness.models.building import building, placed
from conformance.harness.models.resizing import Resizing
from conformance.harness.models.study import Inapplicable, Study
from conformance.harness.models.training import Training
from conformance.harness.results.outcome import Mismatch

DRAWS_FOR_A_KINK = 3


def check_call(case, built, oracle, inputs, context):
    __tracebackhide__ = True
    inputs = placed(case, inputs)
    truth, results = oracle(*inputs), built(*inputs)
    assert_conforms(results, truth, context)
    return inputs, results


def test_values(case, target, given):
    """In eval mode, the model gives its results on the user's inputs, and on others like them."""
    study = Study(given, case.generator)
    with building(case, target, study) as (built, oracle):
        for number, inputs in enumerate(study.calls, 1):
            check_call(case, built, oracle, inputs, f"call {number}")


def test_dynamic(case, target, given):
    """Each size that the user declared dynamic may be larger or smaller in a later call."""
    study = Resizing(given, case.generator)
    with building(case, target, study) as (built, oracle):
        for inputs in (*study.calls, study.example):
            check_call(case, built, oracle, inputs, f"input shapes {', '.join(str(tuple(x.shape)) for x in inputs)}")


def test_gradients(case, target, given):
    """In training mode, every weight gets its gradient, and the RNNs keep the dropout between their layers."""
    study = Training(given, case.generator)
    with building(case, target, study) as (built, oracle):
        for number, inputs in enumerate(study.calls, 1):
            check_step(case, built, oracle, study, inputs, f"training step {number}")
    with suppress(Inapplicable):
        if study.drops:
            check_dropout(case, target, Training(given, case.generator, dropout=1))


def check_step(case, built, oracle, study, inputs, context):
    """Honest rounding can put one unit of a large network on the other side of a kink, but not in every draw."""
    __tracebackhide__ = True
    for draws_left in reversed(range(DRAWS_FOR_A_KINK if study.seen.has_kinks else 1)):
        given, results = check_call(case, built, oracle, inputs, context)
        cotangents = study.cotangents(oracle)
        truth = oracle.gradients(given, cotangents)
        try:
            return assert_conforms(built.gradients(results, given, cotangents, oracle.sources(given)), truth, context)
        except Mismatch:
            if not draws_left:
                raise
        inputs = study.draws.like(inputs)


def check_dropout(case, target, study):
    __tracebackhide__ = True
    try:
        with building(case, target, study) as (built, oracle):
            check_call(case, built, oracle, study.calls[0], "with the RNNs' dropout set to 1")
    except Outcome as outcome:
        outcome.axes = {**study.axes()[0], "drops": "total"}
        raise
