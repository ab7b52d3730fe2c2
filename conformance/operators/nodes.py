"""A node of one of ONNX's recurrent operators, as data. docs/operators.md explains the axes."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from conformance.harness.cases.axes import NODE, read_label, spell_label
from conformance.harness.system.files import FIXTURES, read_text
from conformance.operators.axes import APPLIES, UNCLEAR, ask, objection

COVER = FIXTURES / "covers" / "operators.txt"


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
            if value not in NODE[axis]:
                raise ValueError(f"{axis} must be one of {list(NODE[axis])}, not {value!r}")
        for axis, test in APPLIES.items():
            if getattr(self, axis) is None and ask(test, vars(self)):
                object.__setattr__(self, axis, next(iter(NODE[axis])))
        if reason := objection(vars(self)):
            raise ValueError(f"there is no node {self.label}: {reason}")

    @classmethod
    def parse(cls, label: str) -> "Node":
        row = read_label(label, NODE)
        if list(row)[:2] != ["operator", "direction"] or (node := cls(**row)).label != label:
            raise ValueError(f"{label!r} is not the label of a node")
        return node

    @property
    def label(self) -> str:
        return spell_label(vars(self), NODE)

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
