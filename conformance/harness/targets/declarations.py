"""What a target declares about itself, read in one way whether it came from a factory or from a subclass."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from conformance.harness.spec.case import Need, Tier
from conformance.harness.spec.config import DTYPES, dtype_name

DECLARABLE = ("dtypes", "training", "dynamic_shapes", "precision", "runs_on_torch", "evidence", "requires", "extra")


@dataclass(frozen=True)
class Declarations:
    """Those that have more than one spelling."""

    dtypes: list[torch.dtype] | None
    precision: torch.dtype | None
    evidence: Callable[[], object] | None
    requires: list[str]

    @classmethod
    def of(cls, target: Any) -> "Declarations":
        """Raises a TypeError or a ValueError for a declaration that makes no sense."""
        return cls(
            None if target.dtypes is None else [_dtype(item, "each of dtypes") for item in _several(target.dtypes)],
            None if target.precision is None else _dtype(target.precision, "precision"),
            None if target.evidence is None else _function(target.evidence),
            [str(name) for name in _several(target.requires or ())],
        )


def check_declarations(target: Any) -> None:
    """Raises a TypeError or a ValueError for any attribute that makes no sense."""
    Declarations.of(target)
    Tier(target.tier)
    if not isinstance(target.expresses, Need):
        raise TypeError(f"expresses must be made of Need's flags, not {target.expresses!r}")
    if not isinstance(target.cost, int | float):
        raise TypeError(f"cost must be a number, not {target.cost!r}")
    for name in ("training", "dynamic_shapes", "runs_on_torch"):
        if isinstance(value := getattr(target, name), str):
            raise TypeError(f"{name} must be True or False, not {value!r}")


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _dtype(value: Any, what: str) -> torch.dtype:
    for label, dtype in DTYPES.items():
        if str(value).lower() in (label, dtype_name(dtype), str(dtype)):
            return dtype
    raise ValueError(f"{what} must be one of {', '.join(DTYPES)}, not {value!r}")


def _function(evidence: Any) -> Callable[[], object]:
    """Python makes a method of a plain function that is given as a class's attribute."""
    if not callable(evidence):
        raise TypeError(f"evidence must be a function, not {type(evidence).__name__}")
    if inspect.ismethod(evidence) and not inspect.signature(evidence.__func__).parameters:
        return evidence.__func__
    return evidence
