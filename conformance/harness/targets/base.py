"""The target protocol."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.spec.case import Need, Tier
from conformance.harness.targets.graphs import Graph

Inputs = tuple[Tensor, ...]
Run = Callable[..., Any]
# For each input, the axes whose size will vary. Axes with the same name have the same size.
Dims = Sequence[Mapping[int, str]]


@dataclass
class Program:
    """What `Target.build` may return in place of a bare callable, to tell more about it."""

    run: Run
    module: nn.Module | None = None  # owns the weights that `run` uses, if the given model does not
    graph: Graph | None = None
    missing_evidence: Callable[[], str | None] = lambda: None  # asked at the end: why this is no proof of a capture

    def __call__(self, *inputs: Tensor) -> Any:
        return self.run(*inputs)


class Target:
    """A route from a module to something callable. A subclass sets `name` and writes `build`."""

    name: str = ""
    #: What this route can express. Cases that need more are not paired with it.
    expresses: Need = Need.DYNAMIC | Need.STRIDES | Need.PYTHON
    #: Whether it computes with PyTorch's kernels by design. If not, doing so is a `fallback`.
    runs_on_torch: bool = False
    #: The tier and the rough seconds a case, which choose and order the cases.
    tier: Tier = Tier.ALL
    cost: float = 1.0
    #: The built-in target whose warm-up, done once before cases are forked, speeds this one up.
    warms_like: str | None = None

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        """Something that, called with other tensors like `inputs`, returns what `model` would."""
        raise NotImplementedError(f"{type(self).__name__} has no build method")

    def build_dynamic(self, model: nn.Module, inputs: Inputs, dims: Dims) -> Run:
        """The same, for inputs whose size varies along `dims`."""
        return self.build(model, inputs)

    def unavailable(self) -> str | None:
        """Why this target cannot run here, if it cannot."""
        return None

    def warm_up(self) -> None:
        """Do the work that every case would repeat. It involves no RNN, which could change a later verdict."""
        self.build(_Gated().eval(), (torch.ones(3, 5, 7),))


class _Gated(nn.Module):
    """Uses the operators that an RNN is decomposed into, so that whatever they load lazily gets loaded."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(7, 22)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.linear(x).flip(0)[0].unsqueeze(0).chunk(2, 2)
        return torch.cat([gate.sigmoid() * (value - gate).tanh() + value, value.relu()]).squeeze(0)


class Eager(Target):
    name = "eager"
    expresses = ~(Need.DYNAMO | Need.GRAPH | Need.ATEN_GRAPH | Need.ONNX_GRAPH)
    runs_on_torch = True
    cost = 0.05

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        return model


def missing_modules(extra: str, *modules: str) -> str | None:
    missing = [module for module in modules if find_spec(module) is None]
    return f"it needs {', '.join(missing)}. Install this package with its '{extra}' extra" if missing else None


def checked_run(run: Any, source: str) -> Run:
    if not callable(run):
        raise TypeError(f"{source} must return a function of the inputs, but returned {type(run).__name__}")
    return run
