"""The target protocol."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from conformance.harness.cases.case import Case, Need, Tier
from conformance.harness.core.errors import suggestion
from conformance.harness.core.packages import missing_packages
from conformance.harness.core.verdicts import Stage
from conformance.harness.targets.declarations import DECLARABLE, Declarations
from conformance.harness.targets.routes.graphs import Graph

Inputs = tuple[Tensor, ...]
Run = Callable[..., Any]
# For each input, the axes whose size will vary. Axes with the same name have the same size.
Dims = Sequence[Mapping[int, str]]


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
        size = cls(f"{scale}*" * (scale != 1) + root + f"{offset:+}" * bool(offset))
        vars(size).update(facts, root=root)
        return size

    def allows(self, root: int) -> bool:
        return (self.low or 0) <= root <= (self.high or root)

    def dim(self) -> Any:
        if self.hint:
            return getattr(torch.export.Dim, self.hint)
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

    #: What it supports. Other cases get `error` without being run, which saves time and counts against the score.
    dtypes: Collection[torch.dtype | str] | None = None
    training: bool = True
    dynamic_shapes: bool = True
    #: A coarser dtype that it computes in by design. Results are then held to that dtype's tolerance.
    precision: torch.dtype | str | None = None
    #: The dtype in which it adds up float16 products. With float16, the limit of a float16 sum grows with its terms.
    accumulator: torch.dtype | str = torch.float32
    #: Called after a case has passed, in its process. A text that it returns says why the verdict is `fallback`.
    evidence: Callable[[], str | None] | None = None
    #: The distributions that it needs, whose versions go in the report, and our extra that installs them.
    requires: Sequence[str] = ()
    extra: str | None = None
    #: Modules that are imported once, before cases are forked. They must start no thread and touch no device.
    preload: Sequence[str] = ()
    #: Back-end options, with those of the command line added.
    options: Mapping[str, Any] = {}
    #: Routes without the vendor, in `controls.py`. If all show the very same fault, the verdict is `blocked`.
    controls: Sequence[str] = ()
    #: A folder that gets a copy of each exported file.
    artifacts: Path | None = None
    #: Whether its results must be nested as the model's are. If not, a flat sequence will do, and so will arrays.
    keeps_nesting: bool = False
    #: The stage at which a build begins.
    first_stage: Stage = Stage.LOWER

    def __init__(self, name: str | None = None, **declarations: Any) -> None:
        if name is not None:
            self.name = name
        if declarations:
            self.declare(**declarations)

    def declare(self, **declarations: Any) -> Self:
        """Set any of the attributes that `DECLARABLE` names. Dtypes may be given as f32, float32 or torch.float32."""
        for name, value in declarations.items():
            if name not in DECLARABLE:
                raise TypeError(f"'{name}' cannot be declared.{suggestion(name, DECLARABLE)}")
            setattr(self, name, value)
        read = Declarations.of(self)
        vars(self).update({name: value for name, value in vars(read).items() if name in declarations})
        return self

    def unsupported(self, case: Case) -> str | None:
        """Which declaration rules this case out."""
        dtypes = Declarations.of(self).dtypes
        if dtypes is not None and case.config.dtype not in dtypes:
            return f"declared unsupported: {case.config.dtype}"
        if not self.training and case.needs & (Need.GRADIENTS | Need.TRAINING):
            return "declared unsupported: training"
        if not self.dynamic_shapes and Need.DYNAMIC in case.needs:
            return "declared unsupported: dynamic shapes"
        return None

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        """Something that, called with other tensors like `inputs`, returns what `model` would."""
        raise NotImplementedError(f"{type(self).__name__} has no build method")

    def build_dynamic(self, model: nn.Module, inputs: Inputs, dims: Dims) -> Run:
        """The same, for inputs whose size varies along `dims`."""
        return self.build(model, inputs)

    def unavailable(self) -> str | None:
        """Why this target cannot run here, if it cannot."""
        return missing_packages(self.extra, *Declarations.of(self).requires)

    def unavailable_on(self, device: str) -> str | None:
        """Why it cannot run on that device, if it cannot."""
        return None

    def broken_imports(self) -> str | None:
        """As `unavailable`, for what takes too long to find out before the case's own process has been warmed."""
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
        return torch.cat([gate.sigmoid() * (value - gate).tanh() + value, value.relu()]).unsqueeze(0).squeeze(0)


class Eager(Target):
    name = "eager"
    expresses = ~(Need.DYNAMO | Need.GRAPH | Need.ATEN_GRAPH | Need.ONNX_GRAPH | Need.ONNX_FILE)
    runs_on_torch = keeps_nesting = True
    cost = 0.05

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        return model


def checked_run(run: Any, source: str) -> Run:
    if not callable(run):
        raise TypeError(f"{source} must return a function of the inputs, but returned {type(run).__name__}")
    return run
