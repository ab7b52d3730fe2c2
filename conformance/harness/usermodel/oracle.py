"""The truth about a user's model, with limits that follow how far eager PyTorch itself lies from it."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from conformance.harness.cases.check import tolerance
from conformance.harness.cases.config import dtype_name
from conformance.harness.cases.oracle import Expected, Oracle, Sum, widen
from conformance.harness.cases.packing import pack_rows, pad_rows
from conformance.harness.cases.reference_model import duplicate, reference_model
from conformance.harness.core.compare import FLOOR, OwnScale, Tolerance, compare
from conformance.harness.core.values import as_array
from conformance.harness.pytorch import compat
from conformance.harness.pytorch.tensors import copies, differentiate, sources
from conformance.harness.targets.routes.base import Inputs
from conformance.harness.usermodel.eager_trace import in_eager
from conformance.harness.usermodel.scales import WIDEST, own_scales

_MARGINS = {2: 4, 4: 16, 8: 16}  # how many times eager's own error a target may have, by the dtype's size


class Basis(Enum):
    ORACLE = auto()
    EAGER = auto()  # where the oracle cannot follow the model
    ORACLE_ALONE = auto()  # where eager's RNNs are wrong themselves, and so can set no limit


@dataclass(frozen=True)
class Terms:
    basis: Basis
    dtype: torch.dtype  # the coarsest that the model computes in
    vary: Callable[[Inputs], Inputs] | None = None
    keeps_state: bool = False
    gives_nan: bool = False  # on the example
    signals: Sequence[float] = ()  # how far other inputs move each result


class ModelOracle(Oracle):
    """Of a flat model. Two eager copies run beside it: one as it is, and one whose weights are off by a rounding."""

    def __init__(self, model: nn.Module, terms: Terms) -> None:
        self._terms, self.dtype, self.precision = terms, terms.dtype, None
        self.vary, self.keeps_state, self._names = terms.vary, terms.keeps_state, vars(model)["output_names"]
        with in_eager():
            self._eager = [duplicate(model).cpu(), _jittered(duplicate(model).cpu())]
            self.module = self._eager[0] if terms.basis == Basis.EAGER else _wide_reference(model)
        self._last: dict[nn.Module, tuple[Sequence[Tensor], Sequence[Tensor]]] = {}  # each one's inputs and results
        #: The places of the last values for which no limit is both fair and of any use.
        self.unsettled: list[int] = []
        #: The widest limit that eager's error has called for so far, as a share of the values.
        self.widest = 0.0

    def renewed(self, model: nn.Module) -> Oracle:
        return ModelOracle(model, self._terms)

    def kink_distance(self, *inputs: Tensor) -> float:
        """A real network has too many kinks to keep clear of."""
        return math.inf

    def __call__(self, *inputs: Tensor) -> Expected:
        with in_eager():
            for module in dict.fromkeys([self.module, *self._eager]):
                with ExitStack() as stack:
                    if module in self._eager:
                        own: Sequence[Tensor] = copies([x.cpu() for x in inputs])
                    else:
                        own = widen(inputs)
                        stack.enter_context(compat.packing_kernels(pack_rows, pad_rows))
                        stack.enter_context(_Widening())
                    self._last[module] = own, module(*own)
        results = {module: results for module, (_, results) in self._last.items()}
        return replace(self._truth(results, self._names, gradients=False), oracle=self)

    def takes(self, inputs: Inputs) -> bool:
        """Whether eager PyTorch would take these inputs next, and give no NaN. The call leaves no state behind."""
        with in_eager(), torch.no_grad(), suppress(Exception):
            model = duplicate(self._eager[0]) if self.keeps_state else self._eager[0]
            results = model(*copies([x.cpu() for x in inputs]))
            return self._terms.gives_nan or not any(end.isnan().any() for end in results)
        return False

    def _ends(self) -> Sequence[Tensor]:
        return self._last[self._eager[0]][1]

    @property
    def differentiable(self) -> list[bool]:
        """For each of the last results."""
        return [end.requires_grad for end in self._ends()]

    @property
    def shapes(self) -> list[torch.Size]:
        return [end.shape for end in self._ends()]

    def decided(self, cotangents: list[Tensor | None]) -> list[Tensor | None]:
        return [each if used else None for each, used in zip(cotangents, self.differentiable, strict=True)]

    def gradients(self, inputs: Sequence[Tensor], cotangents: Sequence[Tensor | None]) -> Expected:
        """Of the last call, which must not be made again if the model keeps a state."""
        with in_eager():
            found = {
                module: tuple(differentiate(results, cotangents, sources(module, own)).values())
                for module, (own, results) in self._last.items()
            }
        names = [f"the gradient of {name.removeprefix('model.')}" for name in self.sources(inputs)]
        return self._truth(found, names, gradients=True)

    def _truth(self, found: dict[nn.Module, Any], names: Sequence[str], gradients: bool) -> Expected:
        values = [value.detach().to_dense() for value in found[self.module]]
        own, allowed = Tolerance.of(dtype_name(self.dtype), gradients=gradients), tolerance(self.dtype, None, gradients)
        peers = [] if self._terms.basis == Basis.ORACLE_ALONE else [found[module] for module in self._eager]
        # A gradient may be nothing but rounding, as a bias's before BatchNorm is. It counts by the largest one.
        scales = [max(FLOOR, value.double().square().mean().sqrt().nan_to_num(posinf=0).item()) for value in values]
        sums, self.unsettled = [], []
        for place, value in enumerate(values):
            error = max((distance(peer[place], value, own.eps) for peer in peers), default=0)
            limit, room = _MARGINS[self.dtype.itemsize] * error, max(scales) / scales[place] if gradients else 1
            self.widest = max(self.widest, limit * own.eps / room)
            if limit * own.eps > WIDEST * room:
                self.unsettled.append(place)
            factor = min(limit / own.limit, WIDEST * room // (allowed.limit * allowed.eps))
            sums.append(Sum(factor=max(1, math.ceil(factor))))
        dtypes = [value.dtype for value in found[self._eager[0]]]
        signals = () if gradients else self._terms.signals
        scaled = [
            self._own_scales(value, [peer[place] for peer in peers], own, dtype, signals[place] if signals else None)
            for place, (value, dtype) in enumerate(zip(values, dtypes, strict=True))
        ]
        return Expected(tuple(values), self.dtype, names, gradients, sums=sums, dtypes=dtypes, own_scales=scaled)

    def _own_scales(
        self, value: Tensor, peers: Sequence[Tensor], usual: Tolerance, dtype: torch.dtype, signal: float | None
    ) -> list[OwnScale]:
        if not dtype.is_floating_point:
            return []
        true, *others = (as_array(each).values for each in (value, *peers))
        return own_scales(true, others, _MARGINS[self.dtype.itemsize], usual, torch.finfo(dtype).eps, signal)


def distance(got: Tensor, wanted: Tensor, eps: float) -> float:
    """The error in eps, as the comparison measures it, or infinity if it has no measure."""
    comparison = compare([""], [as_array(got, "float64")], [as_array(wanted, "float64")], Tolerance(eps, 1))
    return comparison.error if comparison.error is not None else math.inf if comparison.faults else 0


def _jittered(model: nn.Module) -> nn.Module:
    generator = torch.Generator().manual_seed(0)
    for weight in (weight.detach() for weight in model.parameters() if weight.is_floating_point()):
        noise = torch.rand(weight.shape, generator=generator, dtype=torch.float64) * 2 - 1
        weight.copy_(weight * (1 + noise * torch.finfo(weight.dtype).eps / 2))
    return model


def _wide_reference(model: nn.Module) -> nn.Module:
    wide = reference_model(model)
    for attributes in map(vars, wide.modules()):
        attributes.update({name: _widened(value) for name, value in attributes.items()})
    return wide


def _widened(value: Any) -> Any:
    return value.double() if isinstance(value, Tensor) and value.is_floating_point() else value


class _Widening(TorchFunctionMode):
    """Models make tensors of the default dtype, and cast to a fixed one. Here those become float64 again at once."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _widened(func(*args, **(kwargs or {})))
