"""All that planning needs torch, an adapter or a shim for. Another process finds it out, and sends it as data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from conformance.harness.core.errors import Unavailable, describe
from conformance.harness.report.report import Environment, TargetInfo
from conformance.harness.runner.execution.child_call import call_in_child
from conformance.harness.runner.execution.jobs import Job, Key
from conformance.harness.runner.planning.digests import Digests, code_digests
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.loading import TARGET_ENTRY_POINTS, advertised


@dataclass
class ShimFacts:
    needs: list[str]
    targets: list[str]  # the globs of those on which it claims cases


@dataclass
class Survey:
    jobs: list[Job]
    whole_level: set[Key]  # what would have been selected without --case
    environment: Environment
    targets: list[TargetInfo]
    shims: list[str]
    case_ids: set[str]  # of the whole suite
    code: Digests
    facts: dict[str, Any] = field(default_factory=dict)  # the fields of the report that a corpus decides
    notes: list[str] = field(default_factory=list)
    shim_facts: dict[str, ShimFacts] = field(default_factory=dict)


def survey(settings: Settings) -> Survey:
    return call_in_child(survey_here, settings, seconds=settings.timeout)


def survey_here(settings: Settings) -> Survey:
    try:
        from conformance.harness.cases.catalog import catalog
        from conformance.harness.runner.planning import environment, selection
        from conformance.shims.mechanism.registry import notes_on_all
    except Exception as error:
        raise Unavailable(f"The suite does not import with this torch: {describe(error)}") from error

    targets, applied = selection.choose_targets(settings), selection.choose_shims(settings.shim)
    jobs = selection.select_jobs(settings, targets)
    whole_level = selection.level_pairs(targets, settings.level)
    environment.check_device(settings.device)
    return Survey(
        jobs,
        {(case.id, targets[reference].name) for case, reference in whole_level},
        environment.describe_environment(settings, targets.values()),
        [environment.describe_target(reference, target, settings.level) for reference, target in targets.items()],
        [shim.name for shim in applied],
        set(catalog()),
        digests_for(settings, jobs),
        notes=list(notes_on_all().values()) if "all" in map(str.lower, settings.shim) else [],
        shim_facts={
            shim.name: ShimFacts(list(shim.needs), [glob for claim in shim.claims for glob in claim.targets])
            for shim in applied
        },
    )


def digests_for(settings: Settings, jobs: list[Job]) -> Digests:
    """Of all that the run names: adapters, shims, models and what they preload, installed or not."""
    known = advertised(TARGET_ENTRY_POINTS)
    references = [known.get(name, name) for name in (*settings.target, *settings.shim, *settings.model)]
    sources = {source for name in references if (source := name.rpartition(":")[0])}
    files = {source for source in sources if source.endswith(".py")}
    return code_digests(*map(Path, files), modules=(sources - files).union(*(job.setup.preload for job in jobs)))
