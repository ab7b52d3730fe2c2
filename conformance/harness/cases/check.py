"""Holding a target's tensors to the truth: their structure here, and the rest by the comparison on arrays."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor

from conformance import shims
from conformance.harness.cases.config import dtype_name
from conformance.harness.cases.oracle import Expected, Sum
from conformance.harness.cases.trees import Flat, leaves, outline
from conformance.harness.core.compare import Array, Tolerance, compare, held_as
from conformance.harness.core.failure import Mismatch, attempt, require
from conformance.harness.core.verdicts import Stage

# The usual limits have room for sums up to these sizes.
_FREE_TERMS, _FREE_STEPS = 512, 8


@dataclass
class Comparisons:
    """What the comparisons of one case share."""

    #: The reduced precision that the target has declared.
    precision: torch.dtype | None = None
    #: Told of each comparison of values, before it is made.
    listener: Callable[[Any, Expected], None] = lambda got, truth: None
    #: The dtype in which the target has declared that it adds up float16 products.
    accumulator: torch.dtype = torch.float32
    #: The error and the limit of the one that came closest to its limit, among those that passed.
    closest: tuple[float, int] | None = None

    def note(self, error: float | None, limit: int) -> None:
        if error is not None and (self.closest is None or error / limit > self.closest[0] / self.closest[1]):
            self.closest = error, limit


_current: ContextVar[Comparisons] = ContextVar("comparisons")


@contextmanager
def comparing(comparisons: Comparisons) -> Iterator[None]:
    token = _current.set(comparisons)
    try:
        yield
    finally:
        _current.reset(token)


def tolerance(dtype: torch.dtype, precision: torch.dtype | None = None, gradients: bool = False) -> Tolerance:
    """That of the coarsest dtype that the case, or the target's declaration, allows."""
    allowed = (dtype, precision, _current.get(Comparisons()).precision)
    return Tolerance.of(*(dtype_name(each) for each in allowed if each), gradients=gradients)


def as_array(tensor: Tensor, floats: torch.dtype | None = None) -> Array:
    """Its values, under the name of its dtype, or of `floats` if it is of floating point."""
    values = tensor.detach().cpu().to_dense()
    if tensor.is_floating_point():
        return Array(values.double().numpy(force=True), dtype_name(floats or tensor.dtype))
    return Array(values.numpy(force=True), dtype_name(tensor.dtype))


def true_arrays(truth: Expected) -> list[Array]:
    sums, dtypes = chain(truth.sums, repeat(Sum())), truth.dtypes or repeat(truth.dtype)
    scales = truth.own_scales or repeat(())
    return [
        replace(as_array(tensor, dtype), growth=added.factor * _growth(truth, added), own_scales=own)
        for tensor, added, dtype, own in zip(leaves(truth.values), sums, dtypes, scales, strict=False)
    ]


def _growth(truth: Expected, added: Sum) -> int:
    """A sum's rounding error grows with the root of how often it is rounded.

    Half types add up in float32, unless the target has declared another accumulator.
    """
    limits = tolerance(truth.dtype, truth.precision)
    if truth.dtype.itemsize == 2:
        accumulator = dtype_name(_current.get(Comparisons()).accumulator)
        by_steps = math.ceil(math.sqrt(added.steps / _FREE_STEPS))
        return max(by_steps, limits.accumulated(dtype_name(truth.dtype), accumulator, added.terms))
    return math.ceil(math.sqrt(added.terms / _FREE_TERMS)) if limits.eps == torch.finfo(truth.dtype).eps else 1


@shims.suspended()
def check_result(got: Any, truth: Expected, context: str = "", *, values: bool = True) -> None:
    """The verdict is `wrong` unless `got` is what the oracle says. `context` tells which call this was."""
    __tracebackhide__ = True
    opening, comparisons = f"{context}: " if context else "", _current.get(Comparisons())
    if values:
        comparisons.listener(got, truth)
    tensors, wanted = leaves(got), true_arrays(truth)
    shape_of = outline(tuple(leaves(truth.values)) if isinstance(got, Flat) else truth.values)
    require(outline(got) == shape_of, f"{opening}the result has the structure {outline(got)}, expected {shape_of}")
    names = [*truth.names, *(f"result {index}" for index in range(len(truth.names), len(wanted)))][: len(wanted)]
    for name, tensor in zip(names, tensors, strict=True):
        require(not tensor.is_meta, f"{opening}{name} is a meta tensor, which holds no values")
    with attempt(Stage.RUN):  # a device may report its error only now
        found = [as_array(tensor) for tensor in tensors]
    limits = tolerance(truth.dtype, truth.precision, truth.gradients)
    comparison = compare(names, found, wanted, limits if values else None)
    if comparison.faults:
        raise Mismatch(opening + "\n".join(comparison.faults), held_as(found, wanted), limits, comparison.error)
    comparisons.note(comparison.error, limits.limit)
