"""Running one job in this process."""

import io
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import numpy as np
import torch

from conformance import shims
from conformance.evidence import watching_sessions
from conformance.harness import compat
from conformance.harness.errors import HarnessError
from conformance.harness.execution.jobs import Attempt, Job, WrongValues
from conformance.harness.execution.requirement import call_requirement
from conformance.harness.execution.siblings import copy_when_imported
from conformance.harness.results.outcome import Mismatch, Outcome, in_target, skip, stages
from conformance.harness.results.verdicts import Stage, Verdict
from conformance.harness.spec.case import Need
from conformance.harness.spec.catalog import find
from conformance.harness.spec.compare import Comparisons, comparing
from conformance.harness.targets.base import Target
from conformance.harness.targets.declarations import Declarations
from conformance.harness.targets.recording import RecordingSubject
from conformance.harness.targets.registry import resolve
from conformance.harness.targets.subject import Subject

_NOT_THE_VENDORS = r"(torch|onnxscript|onnx_ir|conformance)(\.|$)"


def execute(job: Job) -> tuple[Attempt, Outcome | None]:
    """How the job ended, and the exception behind that for a debugger."""
    started, comparisons, stages.step = time.perf_counter(), Comparisons(), 0
    try:
        _run(job, comparisons)
    except Outcome as outcome:
        mismatch = outcome if isinstance(outcome, Mismatch) else None
        measured = {"error": mismatch.error, "limit": mismatch.tolerance.limit} if mismatch else {}
        result = job.result(outcome.verdict, outcome.stage, outcome.message, time.perf_counter() - started, **measured)
        result.axes = outcome.axes or result.axes
        return Attempt(result=result, step=stages.step, values=_wrong_values(mismatch) if mismatch else None), outcome
    error, limit = comparisons.closest or (None, None)
    result = job.result(Verdict.PASS, Stage.COMPARE, "", time.perf_counter() - started, error=error, limit=limit)
    return Attempt(result=result), None


def _run(job: Job, comparisons: Comparisons) -> None:
    """Returns on a pass, and raises an `Outcome` for any other verdict."""
    __tracebackhide__ = True
    if (found := find(job.case)) is None:
        raise HarnessError(f"There is no case {job.case}.")
    case = found.but(seed=job.seed, device=job.device)
    with ExitStack() as stack:
        stack.enter_context(_only_the_vendors_warnings(job.vendor))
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
        subject = RecordingSubject(target, Path(job.record)) if job.record else Subject(target)
        comparisons.precision, comparisons.listener = Declarations.of(target).precision, subject.note_comparison
        # Seeding every kind of device records a traceback for each, which takes a quarter of a quick case.
        (torch.default_generator.manual_seed if job.device == "cpu" else torch.manual_seed)(case.entropy + 1)
        stack.enter_context(comparing(comparisons))
        stack.enter_context(torch.set_grad_enabled(Need.GRADIENTS in case.needs))
        with in_target(Stage.CAPTURE):
            stack.enter_context(shims.applied(*applied))
        call_requirement(case, subject, job.vendor)
        if reason := lost_provider():
            raise Outcome(Verdict.FALLBACK, Stage.RUN, reason)


@contextmanager
def _only_the_vendors_warnings(vendor: bool) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("default" if vendor else "ignore")
        warnings.filterwarnings("ignore", module=_NOT_THE_VENDORS)
        for category in (DeprecationWarning, FutureWarning, ResourceWarning):
            warnings.simplefilter("ignore", category)
        yield


@contextmanager
def _set_up(target: Target, job: Job) -> Iterator[Target]:
    """The target with this job's settings, which the next job in this process must not see."""
    changes = {"options": {**target.options, **job.options}} if job.options else {}
    before = {name: getattr(target, name) for name in (*changes, "artifacts")}
    vars(target).update(changes, artifacts=Path(job.record) if job.record else target.artifacts)
    try:
        yield target
    finally:
        vars(target).update(before)


def _wrong_values(mismatch: Mismatch) -> WrongValues:
    arrays = []
    for array in mismatch.found:
        np.save(file := io.BytesIO(), array.values)
        arrays.append((array.dtype, file.getvalue()))
    growths = {place: array.growth for place, array in enumerate(mismatch.found)}
    return WrongValues(arrays=arrays, growths=growths, eps=mismatch.tolerance.eps, limit=mismatch.tolerance.limit)
