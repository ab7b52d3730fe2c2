"""Long runs. A runtime may tune, cache or capture only after many calls, and keep what a later call outdates."""

import torch
from torch import nn

from conformance.harness.cases.cover import program_case
from conformance.harness.targets.programs import ProgramRun
from conformance.kit import Need, Oracle, Tier, cases, check_result, each_kind, leaves


def programs(*labels):
    """Without their recipes, whose scripts could not tell so long a run."""
    for case in map(program_case, labels):
        yield case.but(reach=Tier.ALL, arguments={}, own_axes={**case.own_axes, "script": "custom"})


def run(case, target, script):
    __tracebackhide__ = True
    program = ProgramRun(case, target, program_case(case.name).arguments["recipe"])
    for letter in script:
        program.act(letter)
    program.finish()


@cases(
    programs(
        "lstm-bi-l2-f32-t2",
        "gru-uni-l1-f16-t2-absent",
        "gru-bi-l1-f32-t2-autocast",
        "lstm-uni-l1-f32-unsorted-dynamic",
    )
)
def test_calls(case, target):
    """Each of 130 calls is right, and stays so."""
    run(case, target, "lllls" * 26)


@cases(
    programs(
        "lstm-bi-l1-f32-t2-backward",
        "gru-uni-l2-f16-t2-total-backward",
        "gru-bi-l1-f32-t2-autocast-backward",
        "tanh-uni-l2-f32-t2-accumulate",
    )
)
def test_steps(case, target):
    """Each of 36 training steps is right, among updates and calls without gradients."""
    run(case, target, "lblblbulblblbuv" * 6)


class InFloat32(nn.Module):
    """The dtype that autocast gives an RNN's results depends on the kernel."""

    def __init__(self, inner):
        super().__init__()
        self.inner, self.output_names = inner, inner.output_names

    def forward(self, x):
        return tuple(result.float() for result in leaves(self.inner(x)))


@cases(
    each_kind(kinds=["tanh", "gru", "lstm"], main=[], given_state=False, bidirectional=True, length=2),
    needs=Need.LIVE | Need.PYTHON,
    axes={"autocast": True},
)
def test_switched(case, target):
    """A caller may turn autocast on and off between calls. Each call has the latest weights, at its own precision."""
    model = InFloat32(case.model()).eval()
    built = target.build(model, case.inputs())
    for number, (lowered, updated) in enumerate([(0, 0), (1, 0), (0, 0), (1, 1), (1, 1), (0, 0), (0, 1)], 1):
        if updated:
            built.update()
        inputs = case.inputs()
        truth = Oracle(model, torch.bfloat16 if lowered else None)(*inputs)
        with torch.autocast(inputs[0].device.type, dtype=torch.bfloat16, enabled=bool(lowered)):
            results = built(*inputs)
        check_result(results, truth, f"call {number}, {'under' if lowered else 'without'} autocast")
