"""The comparison: structure, then shape and dtype, then values under the one tolerance rule of docs/scoring.md."""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from conformance import shims
from conformance.harness.results.outcome import require
from conformance.harness.spec.oracle import Truth
from conformance.harness.spec.trees import Flat, leaves, outline

# The limits, in units of the dtype's eps, for (outputs, gradients).
LIMITS = {torch.float64: (32, 64), torch.float32: (32, 64), torch.float16: (4, 12), torch.bfloat16: (4, 12)}
# A small tensor can be near zero by cancellation, while its rounding errors come from terms of ordinary size.
FLOOR = 1 / 8
# One element may be off by this many times the limit of the whole tensor.
ELEMENT_FACTOR = 4
# The reduced precision that the running case's target has declared.
declared_precision: ContextVar[torch.dtype | None] = ContextVar("declared_precision", default=None)


@shims.suspended()
def assert_conforms(got: Any, truth: Truth, context: str = "", *, values: bool = True) -> None:
    """The verdict is `wrong` unless `got` is what the oracle says. `context` tells which call this was."""
    __tracebackhide__ = True
    opening = f"{context}: " if context else ""
    found, wanted = leaves(got), leaves(truth.values)
    shape_of = outline(tuple(wanted) if isinstance(got, Flat) else truth.values)
    require(outline(got) == shape_of, f"{opening}the result has the structure {outline(got)}, expected {shape_of}")
    names = [*truth.names, *(f"result {index}" for index in range(len(truth.names), len(wanted)))]
    triples = list(zip(names, found, wanted, strict=False))
    for check in (_form_fault, _value_fault) if values else (_form_fault,):
        faults = {name: check(tensor, expected, truth) for name, tensor, expected in triples}
        lines = [f"{name} {fault}" for name, fault in faults.items() if fault][:4]
        sound = [name for name, fault in faults.items() if not fault]
        if lines and check is _value_fault and 0 < len(sound) <= 3:
            lines += [f"{name} is within its limit" for name in sound]
        require(not lines, opening + "\n".join(lines))


def tolerance(truth: Truth) -> tuple[float, int]:
    """The eps of the coarsest dtype that is allowed, and the limit in units of it."""
    candidates = [dtype for dtype in (truth.dtype, truth.precision, declared_precision.get()) if dtype]
    precision = max(candidates, key=lambda dtype: torch.finfo(dtype).eps)
    return torch.finfo(precision).eps, LIMITS[precision][truth.gradients]


def _form_fault(got: Tensor, expected: Tensor, truth: Truth) -> str | None:
    if got.shape != expected.shape:
        return f"has shape {tuple(got.shape)}, expected {tuple(expected.shape)}"
    dtype = truth.dtype if expected.is_floating_point() else expected.dtype
    if got.dtype != dtype:
        return f"has dtype {got.dtype}, expected {dtype}"
    return "is a meta tensor, which holds no values" if got.is_meta else None


def _value_fault(got: Tensor, expected: Tensor, truth: Truth) -> str | None:
    got, expected = got.detach().cpu(), expected.detach().cpu()
    if not expected.is_floating_point():
        return None if torch.equal(got, expected) else f"is {got.tolist()}, expected {expected.tolist()}"
    got, expected = got.double(), expected.double()
    finite = expected.isfinite()
    strange = torch.where(finite, ~got.isfinite(), ~((got == expected) | (got.isnan() & expected.isnan())))
    if strange.any():
        return f"differs in NaN or infinity at {int(strange.sum())} places; first {_at(strange, got, expected)}"
    if not finite.any():
        return None
    eps, limit = tolerance(truth)
    error = torch.where(finite, got - expected, 0.0).abs() / eps
    scale = max(_rms(expected[finite]), FLOOR)
    overall = _rms(error[finite]) / scale
    each = error / expected.abs().nan_to_num(0.0).clamp(min=scale)
    if overall > limit:
        return f"is off by {overall:.3g} eps, limit {limit}; worst {_at(each, got, expected)}"
    if each.max() > ELEMENT_FACTOR * limit:
        return f"has an element off by {each.max():.3g} eps, limit {ELEMENT_FACTOR * limit}; {_at(each, got, expected)}"
    return None


def _rms(values: Tensor) -> float:
    return values.square().mean().sqrt().item()


def _at(badness: Tensor, got: Tensor, expected: Tensor) -> str:
    index = tuple(int(axis) for axis in torch.unravel_index(badness.double().argmax(), badness.shape))
    found, wanted = got[index].item(), expected[index].item()
    digits = next((n for n in range(4, 18) if f"{found:.{n}g}" != f"{wanted:.{n}g}"), 17)
    return f"at {list(index)}: got {found:.{digits}g}, expected {wanted:.{digits}g}"
