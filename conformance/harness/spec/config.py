"""The axes of a recurrent layer and its input, and the label that spells them in a case id."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import torch

KINDS = ("tanh", "relu", "gru", "lstm", "lstmp")
CELL_KINDS = KINDS[:4]
DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

_FLAGS = {
    "nobias": ("bias", False),
    "batchfirst": ("batch_first", True),
    "unbatched": ("batched", False),
    "nostate": ("given_state", False),
}
_SIZES = {"t": "length", "b": "batch", "i": "input_size", "h": "hidden_size", "p": "projection"}
_LABEL = re.compile(rf"({'|'.join(KINDS)})-(uni|bi)-l([1-9]\d*)-({'|'.join(DTYPES)})((?:-[a-z]+\d*)*)")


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
        """The inverse of `label`."""
        match = _LABEL.fullmatch(label)
        if not match:
            raise ValueError(f"'{label}' does not start like gru-bi-l2-f32")
        changes: dict[str, Any] = {}
        for word in match[5].split("-")[1:]:
            if word in _FLAGS:
                changes.update([_FLAGS[word]])
            elif word[0] in _SIZES and word[1:].isdigit():
                changes[_SIZES[word[0]]] = int(word[1:])
            else:
                raise ValueError(f"'{word}' in '{label}' is not an option")
        return cls(match[1], match[2] == "bi", int(match[3]), match[4], **changes)

    @property
    def core_label(self) -> str:
        return f"{self.kind}-{'bi' if self.bidirectional else 'uni'}-l{self.layers}-{self.precision}"

    @property
    def label(self) -> str:
        """The core axes, then each option and size that is not at its default."""
        defaults = {field.name: field.default for field in fields(self)}
        flags = [word for word, (name, value) in _FLAGS.items() if getattr(self, name) == value]
        sizes = [f"{key}{getattr(self, name)}" for key, name in _SIZES.items() if getattr(self, name) != defaults[name]]
        return "-".join([self.core_label, *flags, *sizes])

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


def core_matrix() -> Iterator[Config]:
    """5 types x 2 directions x 1 to 3 layers x 4 dtypes."""
    for axes in itertools.product(KINDS, (False, True), (1, 2, 3), DTYPES):
        yield Config(*axes)
