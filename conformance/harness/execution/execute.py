"""Running one job in this process."""

import time
import warnings
from contextlib import ExitStack
from pathlib import Path

import torch

from conformance import shims
from conformance.harness.execution.jobs import Job
from conformance.harness.results.outcome import Outcome, attempt, stages
from conformance.harness.results.report import Result
from conformance.harness.results.verdicts import Stage, Verdict
from conformance.harness.spec.case import Need
from conformance.harness.spec.catalog import find
from conformance.harness.spec.compare import declared_precision
from conformance.harness.targets.recording import RecordingSubject
from conformance.harness.targets.registry import resolve
from conformance.harness.targets.subject import Subject


def run_requirement(job: Job) -> None:
    """Returns on a pass, and raises an `Outcome` for any other verdict."""
    __tracebackhide__ = True
    found = find(job.case)
    assert found is not None and found.requirement is not None, f"there is no case {job.case}"
    case = found.but(seed=job.seed, device=job.device)
    target = resolve(job.reference)
    if job.options:
        target.options = {**target.options, **job.options}
    subject = RecordingSubject(target, Path(job.record)) if job.record else Subject(target)
    declared_precision.set(target.precision)
    # Seeding every kind of device records a traceback for each, which takes a quarter of a quick case.
    (torch.default_generator.manual_seed if job.device == "cpu" else torch.manual_seed)(case.entropy + 1)
    stages.enter(Stage.CAPTURE)
    with warnings.catch_warnings(), ExitStack() as stack, torch.set_grad_enabled(Need.GRADIENTS in case.needs):
        warnings.simplefilter("ignore")
        with attempt(Stage.CAPTURE):
            stack.enter_context(shims.applied(*job.shims))
        found.requirement(case, subject, **case.arguments)
        assert subject.used or Need.KERNELS in case.needs, f"{job.case} never used its target"
        subject.demand_evidence()


def execute(job: Job) -> tuple[Result, Outcome | None]:
    """The job's result, and the exception behind it for a debugger."""
    started = time.perf_counter()
    try:
        run_requirement(job)
    except Outcome as outcome:
        return job.result(outcome.verdict, outcome.stage, outcome.message, time.perf_counter() - started), outcome
    return job.result(Verdict.PASS, Stage.COMPARE, "", time.perf_counter() - started), None
