"""The number of compilations settles."""

from conformance.guards.common import require_graphs
from conformance.kit import Need, Oracle, cases, check_call, each_kind


def check_sizes(case, target, axis, sizes):
    model, compiler = case.model(), target.compiler()
    oracle, built = Oracle(model), compiler(model)
    for count, size in enumerate(sizes, 1):
        check_call(built, oracle, case.inputs(**{axis: size}), f"at {axis} {size}")
        require_graphs(compiler, 2, f"{count} values of the {axis}")


@cases(each_kind(main=["tanh", "gru", "lstm"]), needs=Need.DYNAMO)
def test_lengths(case, target):
    """Ten lengths take two graphs: one for the first length, and one for any length."""
    check_sizes(case, target, "length", (2, 3, 4, 6, 8, 9, 10, 12, 13, 16))


@cases(each_kind(main=["gru", "lstm"], length=2), needs=Need.DYNAMO)
def test_batches(case, target):
    """Ten batch sizes take two graphs."""
    check_sizes(case, target, "batch", (3, 4, 5, 6, 8, 9, 10, 12, 13, 16))


@cases(each_kind(main=["relu", "lstm"], length=2), needs=Need.DYNAMO)
def test_modes(case, target):
    """Switching between training and eval mode, again and again, takes two graphs."""
    model, compiler = case.model(), target.compiler()
    oracle, built = Oracle(model), compiler(model)
    for turn in range(6):
        model.train(turn % 2 == 0)
        check_call(built, oracle, case.inputs())
    require_graphs(compiler, 2, "six changes of mode")


@cases(each_kind(main=["gru", "lstmp"], length=2), needs=Need.DYNAMO)
def test_second_instance(case, target):
    """A second module of the same shape reuses the graph, with its own weights."""
    compiler, models = target.compiler(), [case.model() for _ in range(3)]
    pairs = [(compiler(model), Oracle(model)) for model in models]
    for number, (built, oracle) in enumerate(pairs * 2):
        check_call(built, oracle, case.inputs(), f"instance {number % 3 + 1}")
    require_graphs(compiler, 1, "three instances")
