"""For your own tests: hold a model on a target to the suite's oracle, in the calling process."""

from typing import Any

import torch
from torch import nn

from conformance.evidence import watching_sessions
from conformance.harness.core.adapter import Adapter, adapted
from conformance.harness.core.errors import UsageError
from conformance.harness.core.failure import Outcome
from conformance.harness.core.player import require_evidence
from conformance.harness.targets.registry import resolve
from conformance.harness.targets.requirement import call_requirement
from conformance.harness.targets.routes.builtin import as_target
from conformance.harness.targets.subject import Subject
from conformance.harness.usermodel.cases import model_cases
from conformance.harness.usermodel.prepared import Inapplicable
from conformance.harness.usermodel.user_model import checked

__all__ = ["assert_conforms"]


def assert_conforms(target: Any, model: nn.Module, inputs: Any, dynamic_shapes: Any = None) -> None:
    """Raises `AssertionError`, with the verdict and its message, unless the target passes on this model.

    `target` is what a factory returns, an instance of a subclass of `Target`, or whatever `--target` takes. It gets the
    model's values in eval mode, other sizes if there are `dynamic_shapes`, and gradients if an input requires one.
    `inputs` and `dynamic_shapes` are those of `try`. The model is left as it is, and `torch.compile` is reset.
    Raises `ValueError` for a target that cannot run or express that, and for a model that cannot be judged.
    """
    __tracebackhide__ = True
    try:
        if not isinstance(found := resolve(target) if isinstance(target, str) else adapted(target), Adapter):
            raise TypeError(f"target must come from a factory or be a Target, not {type(target).__name__}")
        route, given = as_target(found), checked(model, inputs, dynamic_shapes, "this call")
    except UsageError as error:
        raise ValueError(str(error)) from error
    if reason := route.unavailable():
        raise ValueError(f"The target {route.name} cannot run here: {reason}.")
    wanted = {"values": True, "dynamic": any(given.dims), "gradients": any(x.requires_grad for x in given.example)}
    for case in (case for case in model_cases(":model") if wanted[case.name]):
        if case.needs not in route.expresses:
            what = "gradients, and an input requires one" if case.name == "gradients" else "dynamic shapes"
            raise ValueError(f"The target {route.name} cannot express {what}.")
        torch.compiler.reset()
        try:
            with torch.random.fork_rng(devices=[]), watching_sessions() as lost_provider:
                call_requirement(case.but(arguments={"given": given}), Subject(route), vendor=True)
                require_evidence(lost_provider)
        except Inapplicable as error:
            raise ValueError(f"The model {error}") from error
        except Outcome as outcome:
            if isinstance(outcome.__cause__, KeyboardInterrupt):
                raise outcome.__cause__ from None
            heading = f"{case.name} on {route.name}: {outcome.verdict} ({outcome.failure.stage})"
            diagnosis = f"\nthe results are those of {outcome.diagnosis}" if outcome.diagnosis else ""
            raise AssertionError(f"{heading}\n{outcome.failure.message}{diagnosis}") from outcome.__cause__
