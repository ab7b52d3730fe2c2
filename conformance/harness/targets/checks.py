"""The steps that most requirements share: build, call on other inputs, compare with the oracle."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from conformance.harness.cases.case import Case
from conformance.harness.cases.check import check_result
from conformance.harness.cases.oracle import Oracle
from conformance.harness.cases.relu_margin import away_from_kinks
from conformance.harness.core.values import leaves
from conformance.harness.targets.built import Built
from conformance.harness.targets.routes.base import Dims, Inputs
from conformance.harness.targets.subject import Subject


def check_call(built: Built, oracle: Oracle, inputs: Inputs, context: str = "") -> None:
    __tracebackhide__ = True
    truth = oracle(*inputs)
    check_result(built(*inputs), truth, context)


def check_values(
    target: Subject,
    model: nn.Module,
    example: Inputs,
    *judged: Inputs,
    dynamic: Dims = (),
    precision: torch.dtype | None = None,
) -> Built:
    """Build with `example`, then hold a call on each of `judged` to the oracle.

    `torch.compile` compiles during a call, so a recompilation is judged on the very inputs that built its graph.
    """
    __tracebackhide__ = True
    oracle = Oracle(model, precision)
    built = target.build(model, example, dynamic)
    for number, inputs in enumerate(judged, 1):
        context = f"call {number}, input shape {tuple(inputs[0].shape)}" if len(judged) > 1 else ""
        check_call(built, oracle, inputs, context)
    return built


def with_grad(inputs: Inputs, only: Sequence[int] | None = None) -> Inputs:
    """The floating-point inputs, or those at the given positions, set to require a gradient."""
    return tuple(
        tensor.requires_grad_(tensor.is_floating_point() and (only is None or index in only))
        for index, tensor in enumerate(inputs)
    )


def draw_cotangents(case: Case, results: object, through: Sequence[int] | None = None) -> list[Tensor | None]:
    """A random weight for each element of each result, or of the results at the given positions."""
    return [
        case.randn(*end.shape) if end.is_floating_point() and (through is None or index in through) else None
        for index, end in enumerate(leaves(results))
    ]


def check_backward(
    built: Built, oracle: Oracle, results: object, inputs: Inputs, cotangents: list[Tensor | None], **options: bool
) -> tuple[Tensor, ...]:
    """Hold the gradient of every input and weight that requires one to the oracle."""
    __tracebackhide__ = True
    truth = oracle.gradients(inputs, cotangents)
    found = built.gradients(results, cotangents, oracle.sources(inputs), **options)
    check_result(found, truth)
    return found


def check_step(
    case: Case, built: Built, oracle: Oracle, draw: Callable[[], Inputs], through: Sequence[int] | None = None
) -> tuple[Tensor, ...]:
    """One forward and backward pass on a new draw. Returns the gradients."""
    __tracebackhide__ = True
    inputs = away_from_kinks(oracle, draw, case.config.dtype)
    truth = oracle(*inputs)
    results = built(*inputs)
    check_result(results, truth)
    return check_backward(built, oracle, results, inputs, draw_cotangents(case, truth.values, through))


def check_gradients(
    case: Case, target: Subject, model: nn.Module, draw: Callable[[], Inputs], through: Sequence[int] | None = None
) -> Built:
    """Build in training mode, then check one forward and backward pass."""
    __tracebackhide__ = True
    oracle = Oracle(model.train())
    built = target.build(model, draw())
    check_step(case, built, oracle, draw, through)
    return built
