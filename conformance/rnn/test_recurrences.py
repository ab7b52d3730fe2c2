"""Recurrences that are written by hand, as a Python loop over a cell or over gates, in the usual spellings."""

from dataclasses import replace

from conformance.harness.cases.cover import frozen_cases
from conformance.harness.targets.programs import play
from conformance.kit import Need, cases, require

LOOPS = list(frozen_cases("recurrences"))


def loops(shapes, gradients=False):
    return [case for case in LOOPS if (case.axes["shapes"], case.axes["gradients"]) == (shapes, gradients)]


@cases(loops("static"))
def test_values(case, target, recipe):
    """A loop over a cell, a LayerNorm LSTM, a minimal GRU, a decoder or one with resets gives what its Python does."""
    play(case, target, recipe, keeps_inputs=True)


@cases(loops("static", gradients=True))
def test_gradients(case, target, recipe):
    """Its inputs, states and weights collect their gradient from every iteration."""
    play(case, target, recipe, keeps_inputs=True)


@cases(loops("batchwise"))
def test_batch(case, target, recipe):
    """Its batch may be dynamic."""
    play(case, target, recipe, keeps_inputs=True)


@cases(loops("dynamic"))
def test_dynamic(case, target, recipe):
    """A loop's length may be dynamic: the loop takes as many iterations as each input has steps."""
    play(case, target, recipe, keeps_inputs=True)


@cases(loops("dynamic", gradients=True))
def test_training(case, target, recipe):
    """Its backward pass follows a dynamic length too."""
    play(case, target, recipe, keeps_inputs=True)


def nodes_at(length, case, target, recipe):
    """Of a graph that is captured on an example of that length, and is right there."""
    play(case, target, replace(recipe, example_length=length, actions="c"))
    return len(target.builds[-1].graph.nodes)


@cases((case for case in loops("dynamic") if case.config.length < 10 and not case.config.batch_first), needs=Need.GRAPH)
def test_size(case, target, recipe):
    """With a dynamic length, its graph does not grow with the length of the example."""
    short, long = (nodes_at(length, case, target, recipe) for length in (4, 8))
    require(long <= short, f"the graph has {short} nodes at length 4 and {long} at length 8")
