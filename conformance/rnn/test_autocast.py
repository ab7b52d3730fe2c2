"""Cells under autocast."""

import torch

from conformance.kit import CELL_KINDS, Holder, Need, cases, check_values, each_kind, leaves, make_cell

CELL = {"module": "cell", "autocast": True, **dict.fromkeys(["layers", "direction", "batch_first", "dropout"])}


class MixedLoop(Holder):
    """Results come back as float32, since the dtype that autocast gives a cell depends on the device."""

    output_names = ("h", "c")

    def __init__(self, rnn, lowered_input):
        super().__init__(rnn)
        self.lowered_input = lowered_input

    def forward(self, x):
        state = None
        with torch.autocast(x.device.type, dtype=torch.bfloat16):
            for row in x.unbind(0):
                state = self.rnn(row.bfloat16() if self.lowered_input and row.dtype == torch.float32 else row, state)
        return tuple(result.to(x.dtype) for result in leaves(state))


def variant(name, lowered_input, **reach):
    arguments = {"lowered_input": lowered_input}
    return each_kind(name, kinds=CELL_KINDS, length=2, given_state=False, arguments=arguments, **reach)


@cases(
    variant("", False, main=["gru"], variants=["tanh"]),
    variant("bf16-input", True, main=[], variants=["lstm"]),
    needs=Need.PYTHON,
    axes=CELL,
)
def test_cell(case, target, lowered_input):
    """Under bfloat16 autocast, a loop over a float32 cell is right to bfloat16's precision, also on bfloat16 input."""
    model = MixedLoop(case.prepare(make_cell(case.config)), lowered_input).eval()
    check_values(target, model, case.inputs(), case.inputs(), precision=torch.bfloat16)
