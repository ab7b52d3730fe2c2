"""A user's own model, which `--model` names."""

from contextlib import suppress

from conformance.harness.core.failure import Mismatch
from conformance.harness.usermodel.building import building, check_call, check_values
from conformance.harness.usermodel.dynamic import PreparedForSizes
from conformance.harness.usermodel.frozen import refusing_what_is_frozen
from conformance.harness.usermodel.other_sizes import SizeCheck
from conformance.harness.usermodel.prepared import Inapplicable, PreparedModel
from conformance.harness.usermodel.training import PreparedForTraining
from conformance.kit import Outcome, check_result

DRAWS_FOR_A_KINK = 3


def test_values(case, target, given):
    """In eval mode, the model gives its results on the user's inputs, and on others like them."""
    prepared = PreparedModel(given, case.generator)
    with refusing_what_is_frozen(target.target, prepared):
        check_values(case, target, prepared)


def test_dynamic(case, target, given):
    """Each size that the user declared dynamic may vary. At 1, or outside a guard, a file is right or refuses."""
    SizeCheck(case, target, PreparedForSizes(given, case.generator)).run()


def test_gradients(case, target, given):
    """In training mode, every weight gets its gradient, and the RNNs keep the dropout between their layers."""
    prepared = PreparedForTraining(given, case.generator)
    with building(case, target, prepared) as (built, oracle):
        for number, inputs in enumerate(prepared.calls, 1):
            check_step(case, built, oracle, prepared, inputs, f"training step {number}")
    with suppress(Inapplicable):
        if prepared.drops:
            check_dropout(case, target, PreparedForTraining(given, case.generator, dropout=1))


def check_step(case, built, oracle, prepared, inputs, context):
    """Honest rounding can put one unit of a large network on the other side of a kink, but not in every draw."""
    __tracebackhide__ = True
    for draws_left in reversed(range(DRAWS_FOR_A_KINK if prepared.seen.has_kinks else 1)):
        given, results = check_call(case, built, oracle, inputs, context)
        cotangents = prepared.cotangents(oracle)
        truth = oracle.gradients(given, cotangents)
        try:
            return check_result(built.gradients(results, cotangents, oracle.sources(given)), truth, context)
        except Mismatch:
            if not draws_left:
                raise
        inputs = prepared.draws.like(inputs)


def check_dropout(case, target, prepared):
    __tracebackhide__ = True
    try:
        with building(case, target, prepared) as (built, oracle):
            check_call(case, built, oracle, prepared.calls[0], "with the RNNs' dropout set to 1")
    except Outcome as outcome:
        outcome.axes = {**prepared.axes()[0], "drops": "total"}
        raise
