"""Fitting the jobs of a user's model to what it is. That is found out in a case's process, like any verdict."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conformance.harness.core.errors import HarnessError, Unavailable, UsageError
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.try_record import ModelFacts, case_id
from conformance.harness.runner.execution.jobs import Ask, Job, Setup
from conformance.harness.runner.execution.scheduler import Scheduler
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.runner.planning.survey import Survey, survey

Examined = dict[str, ModelFacts]  # by reference


def survey_with_models(settings: Settings, scheduler: Scheduler) -> Survey:
    """The survey and the examination each wait for an import of torch, so they run side by side."""
    with ThreadPoolExecutor(1) as thread:
        surveying = thread.submit(survey, settings)
        examined = examine(settings, scheduler)
        found = surveying.result()
    found.jobs = fitted(found.jobs, examined, settings)
    for reference, facts in examined.items():
        found.notes += [f"{reference}: {note}" if len(examined) > 1 else note for note in facts.notes]
    return found


def examine(settings: Settings, scheduler: Scheduler) -> Examined:
    """Raises for a model that has no cases, with the one message that says why."""
    return {reference: _examined(reference, settings, scheduler) for reference in settings.model}


def _examined(reference: str, settings: Settings, scheduler: Scheduler) -> ModelFacts:
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "facts.json")
        job = Job(case=case_id(reference, "values"), target="eager", setup=Setup(reference="eager"), model=reference)
        job = job.but(task=Ask(do="facts", answer=str(answer)), seed=settings.seed, timeout=max(settings.timeout, 30))
        (result,) = scheduler.run([job])
        if result.verdict in (Verdict.CRASH, Verdict.TIMEOUT):
            raise Unavailable(f"Cannot make the model of {reference} and run it in eager PyTorch: {result.message}")
        if result.verdict != Verdict.PASS:
            raise HarnessError(f"{reference} could not be examined: {result.message}")
        facts = ModelFacts.model_validate_json(answer.read_bytes())
    if facts.refusal:
        raise (UsageError if facts.mistake else Unavailable)(facts.refusal)
    return facts


def fitted(jobs: list[Job], examined: Examined, settings: Settings) -> list[Job]:
    """Without the cases that a model does not have, and with the axes and time limits of the others."""
    found = []
    for job in jobs:
        if not job.model:
            found.append(job)
        elif facts := examined[job.model].cases.get(job.case):
            sized = {"cost": job.cost * (0.5 + facts.steps / 16), "timeout": settings.time_limit(facts.steps)}
            found.append(job.but(axes=facts.axes[0], facts=facts, **sized))
    if not found:
        why = examined[str(jobs[0].model)].missing.get(jobs[0].case, "has no dynamic shapes")
        raise UsageError(f"There is no case {jobs[0].case}, since the model {why}.")
    return found
