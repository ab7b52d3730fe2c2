"""What a run is measured on: the machine, the packages and the targets."""

from collections.abc import Iterable

import torch

from conformance.harness.cases.catalog import catalog
from conformance.harness.core.adapter import Adapter, Target
from conformance.harness.core.errors import Unavailable, UsageError, describe
from conformance.harness.core.needs import Need, Tier
from conformance.harness.core.packages import ONNX_PACKAGES, this_machine, versions_of
from conformance.harness.core.verdicts import Level
from conformance.harness.pytorch import compat
from conformance.harness.report.report import Environment, TargetInfo
from conformance.harness.runner.execution.child_call import loading
from conformance.harness.runner.planning.selection import in_level
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.targets.routes.builtin import BUILTIN


def check_device(device: str) -> None:
    with loading(f"the device '{device}'"):
        kind = UsageError  # until the name is known to be a device's
        try:
            named, kind = torch.device(device), Unavailable
            torch.ones(1, device=named).cpu()
        except Exception as error:
            raise kind(f"The device '{device}' cannot be used: {describe(error).splitlines()[0]}") from error


def describe_environment(settings: Settings, targets: Iterable[Target]) -> Environment:
    names = [*ONNX_PACKAGES, *(name for target in targets for name in Adapter.of(target).requires)]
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
    declared = [] if builtin else target.easing
    narrowed = _narrowing(target, level, target.expresses if builtin else _route_of(target))
    return TargetInfo(name=target.name, reference=reference, builtin=builtin, declared=declared, narrowed=narrowed)


def _route_of(target: Target) -> Need:
    """What it would express as its factory, or the class of ours behind it, made it."""
    ours = next(kind for kind in type(target).__mro__ if kind.__module__.startswith("conformance.harness."))
    return target.route_expresses or ours.expresses  # type: ignore[attr-defined]


def _narrowing(target: Target, level: Level, route: Need) -> str | None:
    """How its `tier` and `expresses` leave it fewer cases than any other target on its route gets."""
    expresses = target.expresses
    owed = [case for case in catalog().values() if case.needs in route and in_level(case, Tier.ALL, level)]
    taken = [case for case in owed if case.needs in expresses and in_level(case, target.tier, level)]
    if len(taken) == len(owed):
        return None
    means = [] if all(in_level(case, target.tier, level) for case in owed) else [f"tier {Tier(target.tier).name}"]
    means += [f"no {need.name}" for need in route & ~expresses if any(need in case.needs for case in owed)]
    return f"narrowed to {len(taken)} of {len(owed)} cases ({', '.join(means)})"
