"""The oracle: what a model must return, computed in float64 from the documented equations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from conformance import shims
from conformance.harness.cases.packing import pack_rows, pad_rows
from conformance.harness.cases.reference_model import reference_model
from conformance.harness.core.compare import OwnScale
from conformance.harness.core.values import leaves
from conformance.harness.pytorch import compat
from conformance.harness.pytorch.tensors import differentiate, mapped, sources


class Sum(NamedTuple):
    """How much is added up for one value."""

    terms: int = 1
    steps: int = 1  # how often the running total is stored, and so rounded to the model's dtype
    factor: int = 1  # on the limit, for how far the terms themselves magnify rounding


@dataclass(frozen=True)
class Expected:
    """Values in float64, the dtype that a target must return them in, and a name for each."""

    values: Any
    dtype: torch.dtype
    names: Sequence[str] = ()
    gradients: bool = False
    precision: torch.dtype | None = None  # the dtype that the arithmetic may use, if it is coarser than `dtype`
    oracle: "Oracle | None" = field(default=None, compare=False)  # which gave these results, and can judge more
    sums: Sequence[Sum] = ()  # for each value, where its limit is to allow for a long one
    dtypes: Sequence[torch.dtype] = ()  # for each value, where they differ. `dtype` is then the coarsest in use
    own_scales: Sequence[Sequence[OwnScale]] = ()  # for each value, where they may be of any size


class Oracle:
    """A snapshot of a model. Take it before a target sees the model, so that no target can alter the truth."""

    #: Makes other inputs like these, for a model that does not take just any.
    vary: Callable[[tuple[Tensor, ...]], tuple[Tensor, ...]] | None = None
    #: Whether a call that the target did not get too would put it out of step.
    keeps_state = False

    def __init__(
        self,
        model: nn.Module,
        precision: torch.dtype | None = None,
        names: Sequence[str] = (),
        *,
        derivatives: bool = False,
        sums: tuple[Sum, Sum] | None = None,
    ) -> None:
        """With `derivatives`, the model's results are themselves gradients, and have the limits of such.

        `sums` are the longest behind a result or an input's gradient, and behind a weight's gradient.
        """
        with shims.suspended():
            self.module = reference_model(model)
        self.dtype = next(model.parameters()).dtype
        self._names = names or getattr(model, "output_names", ())
        self.precision, self.derivatives, self._sums = precision, derivatives, sums or (Sum(), Sum())

    def renewed(self, model: nn.Module) -> "Oracle":
        """Of the model as it now is, with the same limits."""
        return Oracle(model, self.precision, self._names, derivatives=self.derivatives, sums=self._sums)

    def __call__(self, *inputs: Tensor) -> Expected:
        with shims.suspended(), torch.no_grad():
            values = self._run(*widen(inputs))
        sums = self._sums[:1] * len(leaves(values))
        return Expected(values, self.dtype, self._names, self.derivatives, self.precision, self, sums)

    def _run(self, *wide: Tensor) -> Any:
        with compat.packing_kernels(pack_rows, pad_rows):
            return self.module(*wide)

    def account_for(self, results: Any, inputs: Sequence[Tensor]) -> Expected:
        """The truth about a call that has been made. Where a model is random, that depends on its results."""
        return self(*inputs)

    def decided(self, cotangents: list[Tensor | None]) -> list[Tensor | None]:
        """The cotangents, with zeros wherever the last results leave the gradient open."""
        return cotangents

    def gradients(self, inputs: Sequence[Tensor], cotangents: Sequence[Tensor | None]) -> Expected:
        """The gradient of each input and weight that requires one, as `differentiate` orders them."""
        with shims.suspended():
            wide = widen(inputs)
            found = differentiate(self._run(*wide), cotangents, sources(self.module, wide))
        names = [f"the gradient of {name}" for name in found]
        sums = [self._sums[not name.startswith("input ")] for name in found]
        return Expected(tuple(found.values()), self.dtype, names, gradients=True, precision=self.precision, sums=sums)

    def sources(self, inputs: Sequence[Tensor]) -> list[str]:
        """The names of the inputs and weights that require a gradient."""
        return list(sources(self.module, inputs))

    def relu_arguments(self, *wide: Tensor) -> Tensor:
        """The argument of every relu in the recurrences, on inputs in float64."""
        recurrences = [vars(module)["recurrence"] for module in self.module.modules() if "recurrence" in vars(module)]
        found = [torch.empty(0, dtype=torch.float64)]
        for recurrence in recurrences:
            recurrence.relu_arguments = found
        if any(recurrence.kind == "relu" for recurrence in recurrences):
            self._run(*wide)
        for recurrence in recurrences:
            recurrence.relu_arguments = None
        return torch.cat([part.flatten() for part in found])

    def kink_distance(self, *inputs: Tensor) -> float:
        """How close to zero the argument of any relu in the recurrences comes, on these inputs."""
        with shims.suspended(), torch.no_grad():
            arguments = self.relu_arguments(*widen(inputs))
        return arguments.abs().nan_to_num(nan=torch.inf).min().item() if len(arguments) else float("inf")


def widen(inputs: Sequence[Tensor]) -> list[Tensor]:
    """Copies on the CPU, with the already rounded values in float64."""

    def wide(tensor: Tensor) -> Tensor:
        dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
        return tensor.detach().cpu().to(dtype, copy=True).requires_grad_(tensor.requires_grad)

    return list(mapped(wide, inputs))
