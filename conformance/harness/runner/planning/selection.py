"""From settings to targets, shims and jobs."""

import os
from pathlib import Path

from conformance import shims
from conformance.harness.cases.case import Case
from conformance.harness.cases.catalog import catalog, find
from conformance.harness.cases.config import dtype_name
from conformance.harness.cases.program_text import listing
from conformance.harness.cases.recipe import Recipe
from conformance.harness.core.adapter import Adapter, Target
from conformance.harness.core.devices import AUTOLOAD
from conformance.harness.core.errors import Unavailable, UsageError, suggestion
from conformance.harness.core.failure import Kind
from conformance.harness.core.needs import Need, Tier
from conformance.harness.core.verdicts import Level, Stage
from conformance.harness.report.editions import MODELS, PROGRAMS
from conformance.harness.report.globs import is_literal, matches
from conformance.harness.report.saved_case import SavedCase
from conformance.harness.runner.execution.child_call import loading
from conformance.harness.runner.execution.jobs import Job, Run, Settled, Setup
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.loading import import_all
from conformance.harness.targets.registry import resolve
from conformance.harness.targets.routes.builtin import BUILTIN
from conformance.harness.targets.routes.compile import CompileTarget
from conformance.harness.targets.routes.export import ExportRoute
from conformance.harness.targets.routes.kernel import KernelTarget
from conformance.harness.targets.routes.onnx import OnnxTarget
from conformance.harness.usermodel.cases import model_cases
from conformance.shims.mechanism.registry import expand


def why_unavailable(target: Target, device: str) -> str | None:
    with loading(target.name):
        reason = target.unavailable() or target.unavailable_on(device)
    return str(reason) if reason else None


def choose_targets(settings: Settings) -> dict[str, Target]:
    """The targets by reference. The smoke level leaves out those that wait for a C++ compiler, unless named."""
    if not settings.target:
        return {name: t for name, t in BUILTIN.items() if settings.level != Level.SMOKE or t.tier != Tier.NATIVE}
    chosen: dict[str, Target] = {}
    for reference in settings.target:
        with loading(reference):
            target = resolve(reference)
            if not target.unavailable():
                import_all(Adapter.of(target).preload)
        if reason := why_unavailable(target, settings.device):
            raise Unavailable(f"The target {target.name} cannot run here: {reason}.")
        if any(other is target for other in chosen.values()):
            continue
        if any(other.name.lower() == target.name.lower() for other in chosen.values()):
            raise UsageError(f"Two targets are named '{target.name}'. Rename one.")
        chosen[target.name if target.name in BUILTIN else reference] = target
    return chosen


def choose_shims(references: list[str]) -> list[shims.Shim]:
    for reference in references:
        with loading(reference):
            expand(reference)
    with loading("what the shims need"):
        return shims.resolve(*references)


def in_level(case: Case, tier: Tier, level: Level) -> bool:
    if level == Level.SMOKE:
        return case.smoke and case.reach >= tier
    return level == Level.FULL or case.reach >= tier


def level_pairs(targets: dict[str, Target], level: Level) -> list[tuple[Case, str]]:
    """The whole level, as cases with the references of their targets."""
    pairs = [(case, reference) for case in catalog().values() for reference in targets]
    return [(c, r) for c, r in pairs if c.needs in targets[r].expresses and in_level(c, targets[r].tier, level)]


def _patterns(settings: Settings) -> list[str]:
    """A model has all its cases, unless some are named. With no --case, it has the run to itself."""
    own = [[case.id for case in model_cases(reference)] for reference in settings.model]
    named = [pattern for pattern in settings.case if pattern.strip().lower().startswith(MODELS)]
    whole = [f"{ids[0].rpartition('/')[0]}/*" for ids in own if not any(matches(name, *named) for name in ids)]
    return [*settings.case, *whole] or ["*"]


def _pairs(pattern: str, targets: dict[str, Target], settings: Settings) -> list[tuple[Case, str]]:
    """A glob selects within the level. A whole id, or a saved case, runs whatever the level."""
    if pattern.strip().lower().startswith(MODELS):
        own = [case.but(seed=settings.seed) for reference in settings.model for case in model_cases(reference)]
        if not (found := [case for case in own if matches(case.id, pattern.strip())]):
            known = f"Choose from {', '.join(case.id for case in own)}." if own else "Give its function with --model."
            raise UsageError(f"No case of a model matches '{pattern}'. {known}")
    elif pattern.lower().endswith(".json"):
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
        pairs = [(case, name) for case, name in pairs if in_level(case, targets[name].tier, settings.level)]
    if not pairs:
        raise UsageError(f"No case that matches '{pattern}' is in the {settings.level} level of {names}. Try 'full'.")
    return pairs


def steps_of(case: Case) -> int:
    """A compiler that unrolls takes time for every step of every layer, and twice that for its gradients."""
    if recipe := case.arguments.get("recipe"):
        return recipe.steps
    config = case.config
    return config.length * config.layers * config.directions * (3 if Need.GRADIENTS in case.needs else 1)


def _cost(case: Case, target: Target) -> float:
    """Rough seconds."""
    return target.cost * (0.1 if Need.ONNX_FILE in case.needs else 0.5 + steps_of(case) / 16)


def select_jobs(settings: Settings, targets: dict[str, Target]) -> list[Job]:
    """Every job, in the catalogue's order. Each glob must select something."""
    applied = choose_shims(settings.shim)
    pairs = {(c.id, r): c for pattern in _patterns(settings) for c, r in _pairs(pattern, targets, settings)}
    if not (pairs := {key: case for key, case in pairs.items() if settings.in_profile(case.id)}):
        raise UsageError(f"These targets have no selected case in the profile {' or '.join(settings.profile)}.")
    jobs = {}
    for reference, target in targets.items():
        common = _common_job(settings, reference, target)
        with loading(reference):
            for case in (case for (_, other), case in pairs.items() if other == reference):
                model = case.arguments["model"] if case.id.startswith(MODELS) else None
                lacks = not model and target.unsupported(dtype_name(case.config.dtype), case.needs)
                jobs[case.id, reference] = _filled(common, case, settings).but(
                    cost=_cost(case, target),
                    task=Settled.by(Kind.DECLARED, Stage.LOWER, lacks)
                    if lacks and common.task == Run()
                    else common.task,
                    claimed=not model and any(shim.covers(case.id, target.name) for shim in applied),
                    model=model,
                    seed=case.seed,
                )
    position = {case_id: index for index, case_id in enumerate(catalog())}
    return sorted((jobs[key] for key in pairs), key=lambda job: position.get(job.case, len(position)))


def _filled(job: Job, case: Case, settings: Settings) -> Job:
    exported = Need.ONNX_FILE not in case.needs  # or PyTorch has no part in it
    repairable = job.setup.repairable and exported
    return job.but(
        case=case.id,
        axes=case.axes,
        program=listing(recipe) if (recipe := case.arguments.get("recipe")) else None,
        controls=job.setup.controls if exported else [],
        repairable=repairable,
        # `try` is what tells a user's model which shims it needs.
        repair=job.repair if repairable and not case.id.startswith(MODELS) else None,
        scored=case.scored,
        timeout=settings.time_limit(steps_of(case)),
    )


def program_job(like: Job, recipe: Recipe, settings: Settings) -> Job:
    """Another job of that target, for a program that it supports."""
    case = find(PROGRAMS + recipe.label)
    assert case is not None
    return _filled(like, case, settings).but(task=like.task if like.unavailable else Run(), claimed=False)


def _common_job(settings: Settings, reference: str, target: Target) -> Job:
    vendor = reference not in BUILTIN
    may_use_devices = (vendor and not isinstance(target, KernelTarget)) or settings.device != "cpu"
    setup = Setup(
        reference=reference,
        vendor=vendor,
        plug_ins=may_use_devices and os.environ.get(AUTOLOAD, "1") == "1",
        warm_up=target.warms_like if target.warms_like in BUILTIN else None,
        preload=list(Adapter.of(target).preload),
        opset=target.opset if isinstance(target, OnnxTarget) else None,
        controls=list(target.controls),
        repairable=bool(target.controls) and isinstance(target, OnnxTarget | ExportRoute | CompileTarget),
        options=settings.backend_options,
        shims=settings.shim,
        device=settings.device,
    )
    reason = why_unavailable(target, settings.device)
    task = Settled.by(Kind.SKIPPED, Stage.CAPTURE, reason) if reason else Run()
    # Each smaller program would cost an export or a compilation.
    shrinks = vendor and not setup.repairable
    repair = None if settings.shim else Run()
    return Job(case="", target=target.name, setup=setup, task=task, repair=repair, shrinks=shrinks)
