"""What a target declares about itself, read in one way whether it came from a factory or from a subclass."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from conformance.harness.cases.case import Need, Tier
from conformance.harness.core import spellings

DECLARABLE = (
    "dtypes",
    "training",
    "dynamic_shapes",
    "precision",
    "accumulator",
    "runs_on_torch",
    "evidence",
    "requires",
    "extra",
    "preload",
)


@dataclass(frozen=True)
class Declarations:
    """Those that have more than one spelling."""

    dtypes: list[torch.dtype] | None
    precision: torch.dtype | None
    accumulator: torch.dtype
    evidence: Callable[[], object] | None
    requires: list[str]
    preload: list[str]

    @classmethod
    def of(cls, target: Any) -> "Declarations":
        """Raises a TypeError or a ValueError for a declaration that makes no sense."""
        dtypes, precision = spellings.dtypes(target.dtypes), spellings.precision(target.precision)
        return cls(
            None if dtypes is None else [getattr(torch, name) for name in dtypes],
            None if precision is None else getattr(torch, precision),
            getattr(torch, spellings.accumulator(target.accumulator)),
            None if target.evidence is None else _function(target.evidence),
            spellings.names(target.requires),
            spellings.names(target.preload),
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


def _function(evidence: Any) -> Callable[[], object]:
    """Python makes a method of a plain function that is given as a class's attribute."""
    if not callable(evidence):
        raise TypeError(f"evidence must be a function, not {type(evidence).__name__}")
    if inspect.ismethod(evidence) and not inspect.signature(evidence.__func__).parameters:
        return evidence.__func__
    return evidence
