"""A trace: what a case does to a target, as typed steps. A step refers to an earlier one by its place in the trace.

A live run makes the steps as it goes. A corpus and a bug report hold them on disk.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from conformance.harness.core.compare import Array, Tolerance


@dataclass
class Load:
    """Hand the target an artifact: a module, an exported program or an ONNX file."""

    artifact: Any
    example: Sequence[Any] = ()
    dims: Sequence[Mapping[int, str]] = ()
    grad: bool = False
    #: For a case that chooses how `torch.compile` is called. Such a module is compiled by its first call.
    settings: Mapping[str, bool] | None = None
    #: How many of an ONNX file's last inputs and outputs are a kept state. Each saved call has its first value.
    states: int = 0


@dataclass
class Call:
    load: int
    inputs: Sequence[Any]
    grad: bool = False
    #: What to call this step if it writes to an input. Without that, it may.
    keeps_inputs: str | None = None
    #: What is bad about the inputs, if the target must raise.
    refused: str | None = None


@dataclass
class Backward:
    """It gives the gradients of the named inputs and weights."""

    call: int
    cotangents: Sequence[Any]
    sources: Sequence[str]
    options: Mapping[str, bool] = field(default_factory=dict)
    #: Pairs of a weight's first name and another. Saving a program makes each name a weight of its own.
    tied: Sequence[Sequence[str]] = ()


@dataclass
class Edit:
    """Write to one of a call's results. Its other results must stay as they are, and with `inputs`, those too."""

    call: int
    place: int
    context: str
    inputs: bool = False


@dataclass
class Update:
    """Multiply every weight in place, as an optimizer changes them."""

    load: int
    factor: float


@dataclass
class Check:
    """Hold what a call or a backward pass returned to the expected values. Without `values`, only to their form."""

    of: int | None  # None for values that a requirement has computed from results
    names: Sequence[str]
    expected: Sequence[Array]
    tolerance: Tolerance
    structure: str
    context: str = ""
    gradients: bool = False
    values: bool = True


Step = Load | Call | Backward | Edit | Update | Check
