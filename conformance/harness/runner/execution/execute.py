"""Running one job in this process."""

from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import torch

from conformance import shims
from conformance.evidence import watching_sessions
from conformance.harness.cases.case import Need
from conformance.harness.cases.catalog import find
from conformance.harness.cases.check import Comparisons, comparing
from conformance.harness.cases.source import save_model
from conformance.harness.core.errors import HarnessError
from conformance.harness.core.failure import Mismatch, Outcome, in_target, skip
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.corpus.manifest import folder_of
from conformance.harness.runner.execution.attempts import attempted
from conformance.harness.runner.execution.copy_modules import copy_when_imported
from conformance.harness.runner.execution.jobs import Attempt, Job
from conformance.harness.runner.execution.model_jobs import answer_with_culprit, answer_with_facts, model_case
from conformance.harness.runner.execution.requirement import call_requirement
from conformance.harness.system import compat
from conformance.harness.targets.declarations import Declarations
from conformance.harness.targets.recording import RecordingSubject
from conformance.harness.targets.registry import resolve
from conformance.harness.targets.routes.base import Target
from conformance.harness.targets.routes.onnx import OnnxTarget
from conformance.harness.targets.subject import Subject
from conformance.harness.usermodel.saving import save_flat_model


def execute(job: Job) -> tuple[Attempt, Outcome | None]:
    """How the job ended, and the exception behind that for a debugger."""
    return attempted(job, _run)


def _run(job: Job) -> tuple[float, int] | None:
    __tracebackhide__ = True
    if job.inquiry == "facts":
        answer_with_facts(job)
        return None
    if (found := model_case(job) if job.model else find(job.case)) is None:
        raise HarnessError(f"There is no case {job.case}.")
    case, comparisons = found.but(seed=job.seed, device=job.device), Comparisons()
    with ExitStack() as stack:
        if job.device != "cpu":
            compat.forbid_tf32()
        lost_provider = stack.enter_context(watching_sessions()) if job.vendor else lambda: None
        if job.record and job.vendor:
            copy_when_imported(job.reference, Path(job.record))
        with chdir("."):  # a shim's file may change folder, and the target's reference may be relative too
            applied = shims.resolve(*job.shims)
        target = stack.enter_context(_set_up(resolve(job.reference), job))
        if not job.vendor and (reason := target.broken_imports()):
            raise skip(reason)
        subject = _subject(target, job)
        comparisons.precision, comparisons.listener = Declarations.of(target).precision, subject.note_comparison
        comparisons.accumulator = Declarations.of(target).accumulator
        # Seeding every kind of device records a traceback for each, which takes a quarter of a quick case.
        (torch.default_generator.manual_seed if job.device == "cpu" else torch.manual_seed)(case.entropy + 1)
        stack.enter_context(comparing(comparisons))
        stack.enter_context(torch.set_grad_enabled(Need.GRADIENTS in case.needs))
        with in_target(Stage.CAPTURE):
            stack.enter_context(shims.applied(*applied))
        if job.inquiry == "culprit":
            answer_with_culprit(job, case, target)
            return None
        try:
            call_requirement(case, subject, job.vendor)
        except Mismatch as mismatch:
            mismatch.diagnosis = subject.diagnosed(mismatch)
            raise
        if reason := lost_provider():
            raise Outcome(Verdict.FALLBACK, Stage.RUN, reason)
        subject.close(case)
    return comparisons.closest


def _subject(target: Target, job: Job) -> Subject:
    if job.transcribe and isinstance(target, OnnxTarget):
        from conformance.harness.targets.transcript import Transcript  # which needs onnx

        return Transcript(target, Path(job.transcribe, folder_of(job.case)))
    if job.record:
        return RecordingSubject(target, Path(job.record), save_flat_model if job.model else save_model)
    return Subject(target)


@contextmanager
def _set_up(target: Target, job: Job) -> Iterator[Target]:
    """The target with this job's settings, which the next job in this process must not see."""
    changes: dict[str, object] = {"options": {**target.options, **job.options}} if job.options else {}
    changes |= {"opset": job.opset} if job.opset else {}
    before = {name: getattr(target, name) for name in (*changes, "artifacts")}
    vars(target).update(changes, artifacts=Path(job.record) if job.record else target.artifacts)
    try:
        yield target
    finally:
        vars(target).update(before)
