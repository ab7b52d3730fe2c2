"""From settings to the list of jobs. All bad input is found here, before the long work starts."""

from pathlib import Path

import torch

from conformance import shims
from conformance.harness.errors import Unavailable, UsageError, describe, suggestion
from conformance.harness.execution.jobs import Job
from conformance.harness.planning.settings import Settings
from conformance.harness.results.globs import is_literal, matches
from conformance.harness.results.saved_case import SavedCase
from conformance.harness.results.verdicts import Level
from conformance.harness.spec.case import Case, Need, Tier
from conformance.harness.spec.catalog import catalog, find
from conformance.harness.targets.base import Target
from conformance.harness.targets.registry import BUILTIN, resolve


def choose_targets(settings: Settings) -> dict[str, Target]:
    """The targets by reference. The smoke level leaves out those that wait for a C++ compiler, unless named."""
    if not settings.target:
        return {name: t for name, t in BUILTIN.items() if settings.level != Level.SMOKE or t.tier != Tier.NATIVE}
    chosen: dict[str, Target] = {}
    for reference in settings.target:
        target = resolve(reference)
        if reason := target.unavailable():
            raise Unavailable(f"The target {target.name} cannot run here: {reason}.")
        if any(other is target for other in chosen.values()):
            continue
        if any(other.name.lower() == target.name.lower() for other in chosen.values()):
            raise UsageError(f"Two targets are named '{target.name}'. Rename one.")
        chosen[target.name if target.name in BUILTIN else reference] = target
    return chosen


def in_level(case: Case, target: Target, level: Level) -> bool:
    if level == Level.SMOKE:
        return case.smoke and case.reach >= target.tier
    return level == Level.FULL or case.reach >= target.tier


def _pairs(pattern: str, targets: dict[str, Target], settings: Settings) -> list[tuple[Case, str]]:
    """A glob selects within the level. A whole id, or a saved case, runs whatever the level."""
    if pattern.lower().endswith(".json"):
        saved = SavedCase.read(Path(pattern))
        found = [case.but(seed=saved.seed)] if (case := find(saved.case)) else []
    elif is_literal(pattern):
        found = [case.but(seed=settings.seed)] if (case := find(pattern.strip().lower())) else []
    else:
        found = [case.but(seed=settings.seed) for case in catalog().values() if matches(case.id, pattern)]
    if not found:
        hint = suggestion(pattern, [*catalog(), *{f"{name.rpartition('/')[0]}/*" for name in catalog()}])
        raise UsageError(f"No case matches '{pattern}'.{hint} 'rnn-conformance list cases' shows them all.")
    pairs = [(case, reference) for case in found for reference, t in targets.items() if case.needs in t.expresses]
    names = ", ".join(target.name for target in targets.values())
    if not pairs:
        raise UsageError(f"No case that matches '{pattern}' can be expressed by {names}.")
    if not is_literal(pattern):
        pairs = [(case, reference) for case, reference in pairs if in_level(case, targets[reference], settings.level)]
    if not pairs:
        raise UsageError(f"No case that matches '{pattern}' is in the {settings.level} level of {names}. Try 'full'.")
    return pairs


def _steps(case: Case) -> int:
    """A compiler that unrolls takes time for every step of every layer, and twice that for its gradients."""
    config = case.config
    return config.length * config.layers * config.directions * (3 if Need.GRADIENTS in case.needs else 1)


def _cost(case: Case, target: Target) -> float:
    """Rough seconds."""
    return target.cost * (0.5 + _steps(case) / 16)


def plan(settings: Settings, targets: dict[str, Target]) -> list[Job]:
    """Every job, in the catalogue's order. Each glob must select something."""
    reasons = {reference: target.unavailable() for reference, target in targets.items()}
    applied = shims.resolve(*settings.shim)
    jobs = {
        (case.id, reference): Job(
            case=case.id,
            target=targets[reference].name,
            reference=reference,
            warm_up=targets[reference].warms_like,
            scored=case.scored,
            cost=_cost(case, targets[reference]),
            unavailable=reasons[reference],
            unsupported=targets[reference].unsupported(case),
            controls=list(targets[reference].controls),
            options=settings.backend_options,
            shims=settings.shim,
            claimed=any(shim.covers(case.id, targets[reference].name) for shim in applied),
            device=settings.device,
            seed=case.seed,
            timeout=settings.time_limit(_steps(case)),
        )
        for pattern in settings.case or ["*"]
        for case, reference in _pairs(pattern, targets, settings)
    }
    position = {case_id: index for index, case_id in enumerate(catalog())}
    return sorted(jobs.values(), key=lambda job: position.get(job.case, len(position)))


def check_device(device: str) -> None:
    try:
        torch.ones(1, device=device).cpu()
    except Exception as error:
        kind = UsageError if "device string" in str(error) else Unavailable
        raise kind(f"The device '{device}' cannot be used: {describe(error).splitlines()[0]}") from error
