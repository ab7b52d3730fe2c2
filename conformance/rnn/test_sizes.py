"""The range of sizes in which a build is right."""

from torch import Tensor

from conformance.harness.targets.routes.base import Size
from conformance.kit import Holder, Need, Oracle, Outcome, Verdict, cases, check_call, check_values, each_kind
from conformance.rnn.test_dynamic import dims

#: For each branch, a test of the batch size, the sizes that pass it as the example's 4 does, and those that do not.
BRANCHES = {
    "limit": (lambda batch: batch <= 6, [6], [7]),
    "parity": (lambda batch: batch % 2 == 0, [2], [3]),
    "single": (lambda batch: batch != 1, [3], [1]),
}


class Branches(Holder):
    output_names = ("output",)

    def __init__(self, rnn, branch):
        super().__init__(rnn)
        self.usual = BRANCHES[branch][0]

    def forward(self, x: Tensor):
        return self.rnn(x if self.usual(x.shape[1]) else x / 2)[0]


def branching(branch, main):
    arguments = {"branch": branch}
    return each_kind(branch, kinds=["gru"], main=main, length=2, batch=4, given_state=False, arguments=arguments)


@cases(
    branching("limit", main=["gru"]),
    branching("parity", main=[]),
    branching("single", main=["gru"]),
    needs=Need.DYNAMIC | Need.PYTHON | Need.BRANCHES,
    axes={"watches": "refusals"},
)
def test_branch(case, target, branch):
    """Where a model branches on a dynamic size, a call on the side that was not traced is right or is refused."""
    model, (_, usual, others) = Branches(case.rnn(), branch).eval(), BRANCHES[branch]
    oracle, dynamic = Oracle(model), [{1: Size.of("batch", hint="DYNAMIC")}]
    built = check_values(target, model, case.inputs(), *(case.inputs(batch=size) for size in usual), dynamic=dynamic)
    for size in others:
        try:
            check_call(built, oracle, case.inputs(batch=size), f"with a batch of {size}")
        except Outcome as outcome:
            if outcome.verdict != Verdict.ERROR:
                raise


@cases(each_kind(kinds=["tanh", "gru", "lstm"], main=["lstm"], length=2, batch=1), needs=Need.DYNAMIC)
def test_example_of_one(case, target):
    """A batch that was declared dynamic may be larger later, although the example's is 1."""
    judged = case.inputs(), case.inputs(batch=3)
    check_values(target, case.model(), case.inputs(), *judged, dynamic=dims(case.config, ["batch"]))
