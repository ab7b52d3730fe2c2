"""From the oracle's values to a check that the player makes, with the limits that the target has earned."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import chain, repeat
from typing import Any

import torch

from conformance import shims
from conformance.harness.cases.config import dtype_name
from conformance.harness.cases.oracle import Expected, Sum
from conformance.harness.core.adapter import Adapter
from conformance.harness.core.compare import Array, Tolerance
from conformance.harness.core.player import Player
from conformance.harness.core.trace import Check
from conformance.harness.core.values import as_array, leaves, outline

# The usual limits have room for sums up to these sizes.
_FREE_TERMS, _FREE_STEPS = 512, 8


@dataclass
class Comparisons:
    """What the comparisons of one case share."""

    #: Its declarations, which may ease the limits.
    adapter: Adapter = field(default_factory=Adapter)
    player: Player = field(default_factory=Player)
    #: Told of each comparison of values, before it is made.
    listener: Callable[[Any, Expected], None] = lambda got, truth: None


_current: ContextVar[Comparisons] = ContextVar("comparisons")
_PLAIN = Comparisons()


@contextmanager
def comparing(comparisons: Comparisons) -> Iterator[None]:
    token = _current.set(comparisons)
    try:
        yield
    finally:
        _current.reset(token)


def tolerance(dtype: torch.dtype, precision: torch.dtype | None = None, gradients: bool = False) -> Tolerance:
    """That of the coarsest dtype that the case, or the target's declaration, allows."""
    allowed = (dtype, precision, _current.get(_PLAIN).adapter.precision)
    return Tolerance.of(*(dtype_name(each) for each in allowed if each), gradients=gradients)


def true_arrays(truth: Expected) -> list[Array]:
    sums, dtypes = chain(truth.sums, repeat(Sum())), truth.dtypes or repeat(truth.dtype)
    scales = truth.own_scales or repeat(())
    return [
        replace(as_array(tensor, dtype_name(dtype)), growth=added.factor * _growth(truth, added), own_scales=own)
        for tensor, added, dtype, own in zip(leaves(truth.values), sums, dtypes, scales, strict=False)
    ]


def _growth(truth: Expected, added: Sum) -> int:
    """A sum's rounding error grows with the root of how often it is rounded.

    Half types add up in float32, unless the target has declared another accumulator.
    """
    limits = tolerance(truth.dtype, truth.precision)
    if truth.dtype.itemsize == 2:
        accumulator = _current.get(_PLAIN).adapter.accumulator
        by_steps = math.ceil(math.sqrt(added.steps / _FREE_STEPS))
        return max(by_steps, limits.accumulated(dtype_name(truth.dtype), accumulator, added.terms))
    return math.ceil(math.sqrt(added.terms / _FREE_TERMS)) if limits.eps == torch.finfo(truth.dtype).eps else 1


@shims.suspended()
def check_result(got: Any, truth: Expected, context: str = "", *, values: bool = True) -> None:
    """The verdict is `wrong` unless `got` is what the oracle says. `context` tells which call this was."""
    __tracebackhide__ = True
    comparisons = _current.get(None) or Comparisons()
    if values:
        comparisons.listener(got, truth)
    wanted, limits = true_arrays(truth), tolerance(truth.dtype, truth.precision, truth.gradients)
    names = [*truth.names, *(f"result {index}" for index in range(len(truth.names), len(wanted)))][: len(wanted)]
    place = comparisons.player.place_of(got)
    comparisons.player.play(
        Check(place, names, wanted, limits, outline(truth.values), context, truth.gradients, values), got
    )
