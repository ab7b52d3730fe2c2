"""Autocast and dynamic quantization."""

import torch
from torch import nn

from conformance.kit import Need, Oracle, cases, check_call, check_values, each_kind, leaves, skip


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
    try:
        from torch.ao.quantization import quantize_dynamic
    except ImportError as error:
        raise skip("this torch has no torch.ao.quantization.quantize_dynamic") from error
    if case.device != "cpu" or torch.backends.quantized.engine == "none":
        raise skip("dynamic quantization needs a CPU with a quantized engine")
    model = case.model()
    oracle = Oracle(model, precision=torch.bfloat16)
    quantized = quantize_dynamic(model, {nn.GRU, nn.LSTM}, dtype=torch.qint8)
    check_call(target.build(quantized, case.inputs()), oracle, case.inputs())
