"""A case: a requirement with its parameters, and the seeded tensors that it runs on."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from conformance.harness.cases.axes import KINDS
from conformance.harness.cases.config import Config, dtype_name
from conformance.harness.cases.layers import make_rnn, wrap
from conformance.harness.core.devices import is_pytorchs
from conformance.harness.core.errors import describe
from conformance.harness.core.failure import Kind, failed
from conformance.harness.core.needs import Need, Tier
from conformance.harness.core.verdicts import Stage

Module = TypeVar("Module", bound=nn.Module)
Placed = TypeVar("Placed", bound=Tensor | nn.Module)
Requirement = Callable[..., None]


@dataclass(frozen=True, eq=False)
class Case:
    """The parameters of one run of a requirement. The catalogue fills in `id` and `requirement`."""

    name: str = ""
    config: Config = field(default_factory=lambda: Config("gru"))
    needs: Need = Need.NOTHING
    smoke: bool = False
    reach: Tier = Tier.MAIN
    scored: bool = True
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str = ""
    requirement: Requirement | None = None
    seed: int = 0
    device: str = "cpu"
    #: Axes beside those of the config and the arguments, or in their place. None takes one away.
    own_axes: Mapping[str, Any] = field(default_factory=dict)

    def but(self, **changes: Any) -> "Case":
        return replace(self, **changes)

    @property
    def axes(self) -> dict[str, Any]:
        """What sets this case apart, as plain values. Reports carry them."""
        found = {
            **self.config.axes,
            "module": "layers",
            "input": "dense",
            "gradients": Need.GRADIENTS in self.needs,
            "dynamic": Need.DYNAMIC in self.needs,
            **{name: value for name, given in self.arguments.items() if (value := _plain(given)) is not None},
            **self.own_axes,
        }
        return {name: value for name, value in found.items() if value is not None}

    @property
    def entropy(self) -> int:
        """The number that all randomness of this case comes from."""
        return int.from_bytes(hashlib.sha256(f"{self.id}#{self.seed}".encode()).digest()[:7])

    @cached_property
    def generator(self) -> torch.Generator:
        """Our own generator, so that a target's use of random numbers never changes the case."""
        return torch.Generator().manual_seed(self.entropy)

    def randn(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        values = torch.randn(shape, generator=self.generator, dtype=torch.float64)
        return self.place(values, dtype or self.config.dtype)

    def place(self, value: Placed, dtype: torch.dtype) -> Placed:
        """A tensor or a module, in that dtype and on this case's device. Not every device has every dtype."""
        try:
            return cast(Placed, value.to(dtype).to(self.device))
        except (TypeError, RuntimeError) as error:
            if not self._lacks(dtype):
                raise
            message = f"the device {self.device} does not take {dtype_name(dtype)}: {describe(error)}"
            # What a plug-in's device lacks is its vendor's to answer for.
            raise failed(Kind.SKIPPED if is_pytorchs(self.device) else Kind.RAISED, Stage.CAPTURE, message) from error

    def _lacks(self, dtype: torch.dtype) -> bool:
        """As against a device that is out of memory, or that a target has wrecked."""
        torch.ones(1).to(self.device).cpu()
        try:
            torch.ones(1, dtype=dtype).to(self.device)
        except (TypeError, RuntimeError):
            return True
        return False

    def randint(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=self.generator).to(self.device)

    def prepare(self, model: Module) -> Module:
        """`model` in eval mode, in this case's dtype and on its device, with seeded weights at PyTorch's scale."""
        model.to(self.config.dtype)
        with torch.no_grad():
            for module in model.modules():
                for weight in module.parameters(recurse=False):
                    fan_in = getattr(module, "hidden_size", None) or next(module.parameters())[0].numel()
                    draw = torch.rand(weight.shape, generator=self.generator, dtype=torch.float64)
                    weight.copy_((2 * draw - 1) / math.sqrt(fan_in))
        return self.place(model, self.config.dtype).eval()

    def rnn(self, **changes: Any) -> nn.RNNBase:
        return self.prepare(make_rnn(self.config.but(**changes)))

    def model(self, **changes: Any) -> nn.Module:
        """The RNN, in a module that takes `inputs()` by position."""
        return wrap(self.rnn(**changes), self.config.but(**changes)).eval()

    def inputs(self, **changes: Any) -> tuple[Tensor, ...]:
        """A new draw of the sequence, followed by the initial states if the case gives them."""
        config = self.config.but(**changes)
        shapes = [config.input_shape, *(config.state_shapes if config.given_state else [])]
        return tuple(self.randn(*shape, dtype=config.dtype) for shape in shapes)


def _plain(value: Any) -> Any:
    """An argument as the value of an axis, or None if it has no such form."""
    if isinstance(value, list | tuple) and all(isinstance(item, str | int) for item in value):
        return ",".join(map(str, value))
    return value if isinstance(value, str | int | float) else getattr(value, "__name__", None)


def cases(
    *groups: Iterable[Case], needs: Need = Need.NOTHING, axes: Mapping[str, Any] | None = None
) -> Callable[[Requirement], Requirement]:
    """Mark a test function as a requirement, to be run once for each of these cases.

    `axes` tell how it departs from a plain call of the config's RNN, as `Case.own_axes` do for one case.
    """

    def mark(requirement: Requirement) -> Requirement:
        vars(requirement)["cases"] = [
            case.but(needs=case.needs | needs, own_axes={**(axes or {}), **case.own_axes})
            for group in groups
            for case in group
        ]
        return requirement

    return mark


def each_kind(
    variant: str = "",
    *,
    kinds: Iterable[str] = KINDS,
    main: Iterable[str] = ("gru", "lstm"),
    variants: Iterable[str] = (),
    native: Iterable[str] = (),
    smoke: Iterable[str] = (),
    needs: Need = Need.NOTHING,
    arguments: Mapping[str, Any] | None = None,
    **options: Any,
) -> Iterator[Case]:
    """One case for each RNN type, named `<variant>-<kind>`. `options` are fields of `Config`.

    At the standard level, the kinds in `main`, `variants` and `native` reach the built-in targets down to that `Tier`.
    The kinds in `smoke` are part of the smoke level.
    """
    tiers = [(Tier.NATIVE, native), (Tier.VARIANT, variants), (Tier.MAIN, [*main, *smoke]), (Tier.ALL, KINDS)]
    for kind in kinds:
        reach = next(tier for tier, members in tiers if kind in members)
        name = f"{variant}-{kind}" if variant else kind
        yield Case(name, Config(kind, **options), needs, kind in smoke, reach, arguments=arguments or {})


def rotating(index: int) -> tuple[str]:
    """The one RNN type whose turn it is, to spread a family of variants over the types."""
    return (KINDS[index % len(KINDS)],)
