"""A run before it starts: its jobs, and what their verdicts are held to. Making one imports no torch."""

import os
from pathlib import Path

from pydantic import BaseModel, Field

from conformance import __version__
from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Level, Verdict
from conformance.harness.report import editions
from conformance.harness.report.baseline import Baseline
from conformance.harness.report.expectations import Expectation, Expectations
from conformance.harness.report.report import Report, Result
from conformance.harness.report.shards import split
from conformance.harness.runner.execution.jobs import Job, Key
from conformance.harness.runner.execution.scheduler import Scheduler
from conformance.harness.runner.planning.corpus_survey import survey_corpus
from conformance.harness.runner.planning.digests import Digests
from conformance.harness.runner.planning.models import survey_with_models
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.runner.planning.survey import ShimFacts, Survey, survey
from conformance.harness.system.files import ensure_writable
from conformance.shims.mechanism.registry import ALIASES


class Plan(BaseModel):
    """It can be sent to a worker on any machine."""

    settings: Settings
    folder: Path = Field(default_factory=Path.cwd)  # a remote worker starts elsewhere, but references are relative
    jobs: list[Job]
    whole_level: set[Key]  # what this shard would hold with no filter
    expectations: Expectations
    baseline: Baseline | None
    case_ids: set[str]
    code: Digests
    report: Report  # with no results yet
    shim_facts: dict[str, ShimFacts] = {}

    def judge(self, job: Job, result: Result) -> Result:
        if self.settings.update_baseline:
            return result
        if self.baseline is not None:
            return self.baseline.judge(result, shimmed=bool(self.report.shims))
        if result.of_model:
            known = self.known_fault(job, result)
            differs = result.verdict.counts_against
            return result.model_copy(update={"expected": known and known.expected, "differs": differs})
        return self.expectations.judge(result, must_pass=job.claimed)

    def known_fault(self, job: Job, result: Result) -> Expectation | None:
        """Behind the failure of a user's model. A vendor's is PyTorch's only if it is blocked."""
        if job.setup.vendor and result.verdict != Verdict.BLOCKED:
            return None
        return self.expectations.explaining(result, job.route, job.facts.axes if job.facts else [job.axes])

    def has_case(self, case_id: str) -> bool:
        return case_id in self.case_ids or editions.is_drawn(case_id)


def make_plan(settings: Settings, found: Survey | None = None) -> Plan:
    """All bad input is found here, before the long work starts. `found` is its survey, if that has been made."""
    if os.environ.get("EXPECTTEST_ACCEPT"):
        raise UsageError("EXPECTTEST_ACCEPT is set, which would make every snapshot pass. Unset it.")
    baseline = _read_baseline(settings)
    if baseline and baseline.level and not settings.update_baseline:
        settings = _within(baseline.level, settings)
    if settings.model and not found:
        with Scheduler(settings.forks, 1) as scheduler:
            found = survey_with_models(settings, scheduler)
    found = found or (survey_corpus if settings.corpus else survey)(settings)
    aliases = [alias for alias, parts in ALIASES.items() if set(parts) <= set(found.shims)]
    expectations = Expectations.load(settings.expectations, found.environment, [*found.shims, *aliases])
    jobs, whole_level, shard = found.jobs, found.whole_level, None
    if settings.shard is not None:
        shard, own = split([job.key for job in jobs], [job.cost for job in jobs], settings.shard)
        shard.source, shard.built = found.code.source, found.code.built
        whole_level = whole_level - {job.key for position, job in enumerate(jobs) if position not in own}
        jobs = [job for position, job in enumerate(jobs) if position in own]
    notes = expectations.notes if any(info.builtin for info in found.targets) else []
    skipped = {job.target: job.unavailable for job in found.jobs if job.unavailable and not settings.corpus}
    report = Report(
        complete=False,
        version=__version__,
        edition=editions.CURRENT,
        level=settings.level,
        shard=shard,
        seed=settings.seed,
        environment=found.environment,
        targets=found.targets,
        shims=found.shims,
        shim_references=settings.shim,
        models=list(dict.fromkeys(settings.model)),
        notes=[*found.notes, *notes, *(f"{name} is skipped: {reason}." for name, reason in skipped.items())],
        results=[],
    ).model_copy(update=found.facts)
    plan = Plan(
        settings=settings,
        jobs=jobs,
        whole_level=whole_level,
        expectations=expectations,
        baseline=baseline,
        case_ids=found.case_ids,
        code=found.code,
        report=report,
        shim_facts=found.shim_facts,
    )
    if baseline and (orphans := baseline.orphans(plan.has_case)):
        plan.report.notes.append(f"These baseline entries are stale, as no such case exists: {', '.join(orphans)}.")
    return plan


def _within(level: Level, settings: Settings) -> Settings:
    """A baseline knows nothing of the cases above its level, whose every failure would look like a regression."""
    if "level" not in settings.model_fields_set:
        return settings.model_copy(update={"level": level}) if level.rank < settings.level.rank else settings
    if settings.level.rank > level.rank:
        raise UsageError(
            f"{settings.baseline} was recorded at the {level} level. "
            f"Leave out --level, or add --update-baseline to record the {settings.level} level."
        )
    return settings


def _read_baseline(settings: Settings) -> Baseline | None:
    if settings.baseline is None:
        if settings.update_baseline:
            raise UsageError("--update-baseline needs --baseline FILE.")
        return None
    if settings.update_baseline:
        ensure_writable(settings.baseline)
    if settings.baseline.exists():
        return Baseline.read(settings.baseline)
    if settings.update_baseline:
        return Baseline()
    raise UsageError(f"There is no baseline {settings.baseline}. Add --update-baseline to write it.")
