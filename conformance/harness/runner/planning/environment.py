"""What a run is measured on: the machine, the packages and the targets."""

from collections.abc import Iterable

import torch

from conformance.harness.cases.case import Need, Tier
from conformance.harness.cases.catalog import catalog
from conformance.harness.core import spellings
from conformance.harness.core.errors import Unavailable, UsageError, describe
from conformance.harness.core.packages import ONNX_PACKAGES, this_machine, versions_of
from conformance.harness.core.verdicts import Level
from conformance.harness.report.report import Environment, TargetInfo
from conformance.harness.runner.execution.child_call import loading
from conformance.harness.runner.planning.selection import in_level
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system import compat
from conformance.harness.targets.declarations import Declarations
from conformance.harness.targets.registry import BUILTIN
from conformance.harness.targets.routes.base import Target
from conformance.harness.targets.scope import expressed_by


def check_device(device: str) -> None:
    with loading(f"the device '{device}'"):
        try:
            torch.ones(1, device=device).cpu()
        except Exception as error:
            kind = UsageError if "device string" in str(error) else Unavailable
            raise kind(f"The device '{device}' cannot be used: {describe(error).splitlines()[0]}") from error


def describe_environment(settings: Settings, targets: Iterable[Target]) -> Environment:
    names = [*ONNX_PACKAGES, *(name for target in targets for name in Declarations.of(target).requires)]
    return Environment(
        **this_machine(),
        packages={"torch": str(torch.__version__), **versions_of(name for name in names if name != "torch")},
        torch_commit=torch.version.git_version or "unknown",
        torch_build="rocm" if torch.version.hip else "cuda" if torch.version.cuda else "cpu",
        cpu_features=compat.cpu_features(),
        device=settings.device,
        options=settings.option_texts,
    )


def describe_target(reference: str, target: Target, level: Level) -> TargetInfo:
    builtin = reference in BUILTIN
    declared = spellings.easing(target.runs_on_torch and not builtin, target.precision, target.accumulator)
    narrowed = _narrowing(target, level, expressed_by(target) if builtin else _route_of(target).expresses)
    return TargetInfo(name=target.name, reference=reference, builtin=builtin, declared=declared, narrowed=narrowed)


def _route_of(target: Target) -> type[Target]:
    """The class of ours that it was made from."""
    return next(kind for kind in type(target).__mro__ if kind.__module__.startswith("conformance.harness.targets."))


def _narrowing(target: Target, level: Level, route: Need) -> str | None:
    """How its `tier` and `expresses` leave it fewer cases than any other target on its route gets."""
    expresses = expressed_by(target)
    owed = [case for case in catalog().values() if case.needs in route and in_level(case, Tier.ALL, level)]
    taken = [case for case in owed if case.needs in expresses and in_level(case, target.tier, level)]
    if len(taken) == len(owed):
        return None
    means = [f"tier {Tier(target.tier).name}"] * any(not in_level(case, target.tier, level) for case in owed)
    means += [f"no {need.name}" for need in route & ~expresses if any(need in case.needs for case in owed)]
    return f"narrowed to {len(taken)} of {len(owed)} cases ({', '.join(means)})"
