"""The work on a route that every case would repeat. It involves no RNN, which could change a later verdict."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from conformance.harness.pytorch import compat
from conformance.harness.targets.routes.builtin import BUILTIN


def warm_up_route(name: str) -> None:
    with torch.profiler.record_function(name):  # around each call of a bare kernel, whose cases are the shortest
        pass
    with compat.remembering_onnx_functions() if name == "onnx" else nullcontext():
        BUILTIN[name].build(_Gated().eval(), (torch.ones(3, 5, 7),))


class _Gated(nn.Module):
    """Uses the operators that an RNN is decomposed into, so that whatever they load lazily gets loaded."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(7, 22)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.linear(x).flip(0)[0].unsqueeze(0).chunk(2, 2)
        return torch.cat([gate.sigmoid() * (value - gate).tanh() + value, value.relu()]).unsqueeze(0).squeeze(0)
