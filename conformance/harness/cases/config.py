"""A recurrent layer and the shape of its input."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from conformance.harness.cases.axes import CONFIG, KINDS, Table, read_label, spell_label

CELL_KINDS = KINDS[:4]
DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

_CORE, SIZE_FIELDS = list(CONFIG)[:4], ("length", "batch", "input_size", "hidden_size", "projection")
_GATES = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4, "lstmp": 4}
MAX_LABEL, MAX_LAYERS, MAX_STEPS, MAX_ELEMENTS = 200, 1000, 10**6, 2**30


def dtype_name(dtype: torch.dtype | str) -> str:
    return str(dtype).removeprefix("torch.")


@dataclass(frozen=True)
class Config:
    """One recurrent layer stack and the shape of its input.

    The default sizes all differ, and the batch differs from every count of layers times directions, so that a
    mixed-up axis changes a shape. The length is short because PyTorch's compile time grows with it.
    """

    kind: str
    bidirectional: bool = False
    layers: int = 1
    precision: str = "f32"
    bias: bool = True
    batch_first: bool = False
    batched: bool = True
    given_state: bool = True
    length: int = 3
    batch: int = 5
    input_size: int = 7
    hidden_size: int = 11
    projection: int = 8
    dropout: float = 0.0

    @classmethod
    def parse(cls, label: str) -> "Config":
        """The inverse of `label`. A label that cannot run, or is past a limit, is a `ValueError` with the cause."""
        return cls.of(read_checked(label, CONFIG))

    @classmethod
    def of(cls, named: Mapping[str, Any]) -> "Config":
        """From the fields that a label names."""
        if "projection" in named and named["kind"] != "lstmp":
            raise ValueError(f"only lstmp has a projection, not {named['kind']}")
        _check_sizes(config := cls(**named))
        return config

    @property
    def label(self) -> str:
        """The core axes, then each option and size that is not at its default."""
        plain = vars(Config(self.kind))
        named = {name: value for name, value in vars(self).items() if name in _CORE or value != plain[name]}
        return spell_label(
            {name: named[name] for name in named if name != "projection" or self.kind == "lstmp"}, CONFIG
        )

    @property
    def axes(self) -> dict[str, Any]:
        """Its fields, under the names that reports give them."""
        return {
            "type": self.kind,
            "direction": "bi" if self.bidirectional else "uni",
            "layers": self.layers,
            "dtype": self.precision,
            "state": "given" if self.given_state else "absent",
            **{name: getattr(self, name) for name in ("bias", "batch_first", "batched", "dropout")},
            **{name: getattr(self, name) for name in SIZE_FIELDS if name != "projection" or self.kind == "lstmp"},
        }

    def but(self, **changes: Any) -> "Config":
        return replace(self, **changes)

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def state_sizes(self) -> tuple[int, ...]:
        """The width of h, and of c where there is one."""
        width = self.projection if self.kind == "lstmp" else self.hidden_size
        return (width, self.hidden_size) if self.kind.startswith("lstm") else (width,)

    @property
    def output_size(self) -> int:
        return self.state_sizes[0] * self.directions

    @property
    def time_axis(self) -> int:
        return 1 if self.batch_first and self.batched else 0

    @property
    def input_shape(self) -> tuple[int, ...]:
        if not self.batched:
            return (self.length, self.input_size)
        return (*((self.batch, self.length) if self.batch_first else (self.length, self.batch)), self.input_size)

    @property
    def state_shapes(self) -> list[tuple[int, ...]]:
        batch = (self.batch,) if self.batched else ()
        return [(self.layers * self.directions, *batch, width) for width in self.state_sizes]


def read_checked(label: str, table: Table) -> dict[str, Any]:
    """As `read_label`, for one that starts with a config's."""
    if len(label) > MAX_LABEL:
        raise ValueError(f"the label is longer than the limit of {MAX_LABEL} characters")
    if list(row := read_label(label, table))[:4] != _CORE:
        raise ValueError(f"'{label}' does not start like gru-bi-l2-f32")
    return row


def _check_sizes(config: Config) -> None:
    for name in ("layers", "length", "input_size", "hidden_size", "projection"):  # PyTorch accepts an empty batch
        if getattr(config, name) < 1:
            raise ValueError(f"the {name.replace('_', ' ')} must be at least 1")
    if config.kind == "lstmp" and config.projection >= config.hidden_size:
        raise ValueError(f"the projection, {config.projection}, must be below the hidden size, {config.hidden_size}")
    if config.layers > MAX_LAYERS:
        raise ValueError(f"it is past the limit of {MAX_LAYERS:,} layers")
    if (steps := config.length * config.layers * config.directions) > MAX_STEPS:
        raise ValueError(f"length x layers x directions is {steps:,}, past the limit of {MAX_STEPS:,} steps")
    columns = config.input_size + (config.layers - 1) * config.output_size + config.layers * config.state_sizes[0]
    weights = config.directions * _GATES[config.kind] * config.hidden_size * columns
    states = steps * (config.batch if config.batched else 1) * config.hidden_size
    if (elements := weights + math.prod(config.input_shape) + states) > MAX_ELEMENTS:
        raise ValueError(f"weights, input and states come to {elements:,}, past the limit of {MAX_ELEMENTS:,} elements")


def core_matrix() -> Iterator[Config]:
    """5 types x 2 directions x 1 to 3 layers x 4 dtypes."""
    for axes in itertools.product(KINDS, (False, True), (1, 2, 3), DTYPES):
        yield Config(*axes)
