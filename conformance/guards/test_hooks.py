"""Module hooks."""

from conformance.kit import Need, Oracle, cases, check_call, check_values, each_kind

SMALL = {"length": 2, "given_state": False}


def doubles_output(module, arguments, results):
    return 2 * results[0], results[1]


def flips_input(module, arguments):
    return (arguments[0].flip(-1), *arguments[1:])


def add_hook(rnn, when):
    return rnn.register_forward_pre_hook(flips_input) if when == "pre" else rnn.register_forward_hook(doubles_output)


def each_hook(**options):
    for when, main in (("pre", ["lstm"]), ("post", ["gru"])):
        yield from each_kind(when, main=main, arguments={"when": when}, **SMALL, **options)


@cases(each_hook(), needs=Need.PYTHON)
def test_present(case, target, when):
    """A hook that was there before the build runs, once a call."""
    model = case.model()
    add_hook(model.rnn, when)
    check_values(target, model, case.inputs(), case.inputs(), case.inputs())


@cases(each_hook(), needs=Need.LIVE)
def test_added(case, target, when):
    """A hook that is added after compiling runs."""
    model = case.model()
    built = check_values(target, model, case.inputs(), case.inputs())
    add_hook(model.rnn, when)
    check_call(built, Oracle(model), case.inputs(), "after the hook was added")


@cases(each_hook(), needs=Need.LIVE)
def test_removed(case, target, when):
    """A hook that is removed after compiling no longer runs."""
    model = case.model()
    handle = add_hook(model.rnn, when)
    built = check_values(target, model, case.inputs(), case.inputs())
    handle.remove()
    check_call(built, Oracle(model), case.inputs(), "after the hook was removed")
