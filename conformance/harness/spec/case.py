"""A case: a requirement with its parameters, and the seeded tensors that it runs on."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, IntEnum, auto
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from conformance.harness.spec.config import KINDS, Config
from conformance.harness.spec.layers import make_rnn, wrap

Module = TypeVar("Module", bound=nn.Module)
Requirement = Callable[..., None]


class Need(Flag):
    """What a case asks of a target. A case is paired only with targets that can express all of it."""

    NOTHING = 0
    GRADIENTS = auto()
    TRAINING = auto()  # a module in training mode, with random dropout
    DYNAMIC = auto()  # sizes that differ from the example's
    MUTATION = auto()  # a module that writes to its own buffers
    STRIDES = auto()  # inputs that are not contiguous
    PYTHON = auto()  # Python beyond the TorchScript language
    LIVE = auto()  # the result runs the very module that it was given, so later changes to that module apply
    DYNAMO = auto()  # a torch.compile back end
    GRAPH = auto()  # a graph that we can inspect
    ATEN_GRAPH = auto()  # ... of operators that have not been decomposed
    ONNX_GRAPH = auto()  # ... of ONNX operators
    KERNELS = auto()  # PyTorch's own operators, with no model


class Tier(IntEnum):
    """How much of the standard level a target gets: the cases whose `reach` is at least its tier."""

    ALL = 0  # every vendor's target, and eager
    MAIN = 1  # compile, export, onnx, onnx-legacy
    VARIANT = 2  # export-strict, export-core, jit-trace, jit-script
    NATIVE = 3  # inductor, aoti: seconds of C++ compilation for every case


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

    def but(self, **changes: Any) -> "Case":
        return replace(self, **changes)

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
        return values.to(dtype or self.config.dtype).to(self.device)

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
        return model.to(self.device).eval()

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


def cases(*groups: Iterable[Case], needs: Need = Need.NOTHING) -> Callable[[Requirement], Requirement]:
    """Mark a test function as a requirement, to be run once for each of these cases."""

    def mark(requirement: Requirement) -> Requirement:
        vars(requirement)["cases"] = [case.but(needs=case.needs | needs) for group in groups for case in group]
        return requirement

    return mark


def each_kind(
    variant: str = "",
    *,
    kinds: Iterable[str] = KINDS,
    main: Iterable[str] = ("gru", "lstm"),
    deep: Iterable[str] = (),
    native: Iterable[str] = (),
    smoke: Iterable[str] = (),
    needs: Need = Need.NOTHING,
    arguments: Mapping[str, Any] | None = None,
    **options: Any,
) -> Iterator[Case]:
    """One case for each RNN type, named `<variant>-<kind>`. `options` are fields of `Config`.

    At the standard level, the kinds in `main` reach the main built-in targets, those in `deep` their variants too,
    and those in `native` every target. The kinds in `smoke` are part of the smoke level.
    """
    tiers = [(Tier.NATIVE, native), (Tier.VARIANT, deep), (Tier.MAIN, [*main, *smoke]), (Tier.ALL, KINDS)]
    for kind in kinds:
        reach = next(tier for tier, members in tiers if kind in members)
        name = f"{variant}-{kind}" if variant else kind
        yield Case(name, Config(kind, **options), needs, kind in smoke, reach, arguments=arguments or {})


def rotating(index: int) -> tuple[str]:
    """The one RNN type whose turn it is, to spread a family of variants over the types."""
    return (KINDS[index % len(KINDS)],)
