"""Requirements as the docs of commit 42ccc39 describe them."""

from conformance.kit import Need, cases, check_values, each_kind, require, skip


@cases(each_kind(layers=2, main=["gru"], deep=["relu"]))
def test_negated(case, target):
    """A negated input is an input like any other."""
    x, *state = case.inputs()
    check_values(target, case.model(), case.inputs(), (-x, *state))


@cases(each_kind(kinds=["tanh", "gru", "lstm"], deep=["tanh", "gru", "lstm"]), needs=Need.NOTHING)
def test_single_state(case, target):
    """The model gives one state tensor."""
    if case.config.kind == "tanh":
        raise skip("tanh is left out")
    _, state = target.build(case.model(), case.inputs())(*case.inputs())
    require(not isinstance(state, tuple | list), "there are two states")
