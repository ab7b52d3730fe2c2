"""Autocast and dynamic quantization."""

import torch
from torch import nn

from conformance.harness.targets import quantizers
from conformance.kit import Need, Oracle, cases, check_call, check_values, each_kind, leaves


class Autocast(nn.Module):
    """Results come back as float32, since the dtype that autocast gives an RNN depends on the kernel."""

    def __init__(self, inner):
        super().__init__()
        self.inner, self.output_names = inner, inner.output_names

    def forward(self, x):
        with torch.autocast(x.device.type, dtype=torch.bfloat16):
            results = self.inner(x)
        return tuple(result.to(x.dtype) for result in leaves(results))


@cases(each_kind(variants=["gru"], given_state=False, length=2, layers=2), needs=Need.PYTHON, axes={"autocast": True})
def test_autocast(case, target):
    """Under bfloat16 autocast, a float32 RNN is right to bfloat16's precision."""
    check_values(target, Autocast(case.model()).eval(), case.inputs(), case.inputs(), precision=torch.bfloat16)


@cases(each_kind(kinds=["gru", "lstm"], bidirectional=True), axes={"quantized": True})
def test_quantized(case, target):
    """A dynamically quantized RNN is right to the precision of 8 bits, which is also bfloat16's."""
    model = case.model()
    oracle, quantized = Oracle(model, precision=torch.bfloat16), quantizers.dynamic(case, model)
    with quantizers.in_any_form(target):
        check_call(target.build(quantized, case.inputs()), oracle, case.inputs())
