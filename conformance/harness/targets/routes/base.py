"""What every route shares, and the eager one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.core.adapter import Run, Target
from conformance.harness.core.needs import Need
from conformance.harness.targets.routes.graphs import Graph

Inputs = tuple[Tensor, ...]
# For each input, the axes whose size will vary. Axes with the same name have the same size.
Dims = Sequence[Mapping[int, str]]
STATE = "rnn_conformance.state"  # the key in a file's metadata; docs/onnx.md and docs/models.md have the formats


class Size(str):
    """The name of a size that a user declared dynamic: `scale * root + offset`, for a root within its bounds."""

    root: str
    hint: str | None = None  # AUTO or DYNAMIC, if the user gave that in place of a name
    low: int | None = None
    high: int | None = None
    scale, offset = 1, 0

    @classmethod
    def of(cls, root: str, **facts: Any) -> "Size":
        if isinstance(root, Size):
            return root
        scale, offset = facts.get("scale", 1), facts.get("offset", 0)
        size = cls((root if scale == 1 else f"{scale}*{root}") + (f"{offset:+}" if offset else ""))
        vars(size).update(facts, root=root)
        return size

    def allows(self, root: int) -> bool:
        return (self.low or 0) <= root <= (self.high or root)

    def dim(self) -> Any:
        if self.hint:
            hint = getattr(torch.export.Dim, self.hint)
            return hint(min=self.low, max=self.high) if self.low or self.high else hint
        dim: Any = torch.export.Dim(self.root, min=self.low, max=self.high)
        return dim if (self.scale, self.offset) == (1, 0) else self.scale * dim + self.offset


@dataclass
class Program:
    """What `Target.build` may return in place of a bare callable, to tell more about it."""

    run: Run
    module: nn.Module | None = None  # owns the weights that `run` uses, if the given model does not
    graph: Graph | None = None
    missing_evidence: Callable[[], str | None] = lambda: None  # asked at the end: why this is no proof of a capture
    may_break: bool = False  # whether the case lets the RNN run in eager, between compiled graphs
    only_the_rnn: bool = False  # whether the route itself leaves the rest of the model to PyTorch
    restart: Callable[[], object] | None = None  # starts a new stream, if the route feeds a state back

    def __call__(self, *inputs: Tensor) -> Any:
        return self.run(*inputs)


class Eager(Target):
    name = "eager"
    expresses = ~(Need.DYNAMO | Need.GRAPH | Need.ATEN_GRAPH | Need.ONNX_GRAPH | Need.ONNX_FILE | Need.QUANTIZED)
    runs_on_torch = keeps_nesting = True
    cost = 0.05

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        return model
