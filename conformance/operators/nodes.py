"""A node of one of ONNX's recurrent operators, as data. docs/operators.md explains the axes."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from conformance.harness.system.files import FIXTURES, read_text
from conformance.operators.axes import APPLIES, UNCLEAR, WORDS, ask, objection

COVER = FIXTURES / "covers" / "operators.txt"
_MEANINGS = {axis: {word: value for value, word in words.items() if word} for axis, words in WORDS.items()}
_LABEL = re.compile("".join(f"(?:-(?P<{axis}>{'|'.join(words)}))?" for axis, words in _MEANINGS.items()))


@dataclass(frozen=True)
class Node:
    """A field that is left at None gets its plain value if it applies to the node."""

    operator: str
    direction: str = "forward"
    layout: int = 0
    sequence_lens: str = "absent"
    activation: str = "default"
    slot: str | None = None
    alpha_beta: str | None = None
    mixed: bool | None = None
    clip: str = "absent"
    input_forget: bool | None = None
    peepholes: bool | None = None
    linear_before_reset: bool | None = None
    bias: bool = True
    initial_h: bool = True
    initial_c: bool | None = None
    y: bool = True
    y_h: bool = True
    y_c: bool | None = None
    initializers: str = "weights"
    spelling: str = "brief"
    dynamic: str = "none"
    size: str = "small"
    dtype: str = "float32"
    opset: int = 14

    def __post_init__(self) -> None:
        for axis, value in vars(self).items():
            if value not in WORDS[axis]:
                raise ValueError(f"{axis} must be one of {list(WORDS[axis])}, not {value!r}")
        for axis, test in APPLIES.items():
            if getattr(self, axis) is None and ask(test, vars(self)):
                object.__setattr__(self, axis, next(iter(WORDS[axis])))
        if reason := objection(vars(self)):
            raise ValueError(f"there is no node {self.label}: {reason}")

    @classmethod
    def parse(cls, label: str) -> "Node":
        match = _LABEL.fullmatch(f"-{label}")
        if not match or not match["operator"] or not match["direction"]:
            raise ValueError(f"{label!r} is not the label of a node")
        return cls(**{axis: _MEANINGS[axis][word] for axis, word in match.groupdict().items() if word})

    @property
    def label(self) -> str:
        return "-".join(filter(None, (words[getattr(self, axis)] for axis, words in WORDS.items())))

    @property
    def axes(self) -> dict[str, Any]:
        """Those that apply."""
        return {axis: value for axis, value in vars(self).items() if value is not None}

    @property
    def unclear(self) -> str | None:
        """Why the specification leaves the answer open, if it does."""
        return next((UNCLEAR[item] for item in vars(self).items() if item in UNCLEAR), None)


@cache
def frozen_nodes() -> tuple[Node, ...]:
    return tuple(Node.parse(line) for line in read_text(COVER).splitlines() if line and not line.startswith("#"))
