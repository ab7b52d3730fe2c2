"""Running one job in this process."""

from contextlib import ExitStack, chdir
from pathlib import Path
from unittest import mock

import torch

from conformance import shims
from conformance.evidence import watching_sessions
from conformance.harness.cases.case import Case
from conformance.harness.cases.catalog import find
from conformance.harness.cases.source import save_model
from conformance.harness.core.adapter import Target
from conformance.harness.core.errors import HarnessError
from conformance.harness.core.failure import Outcome, in_target, skip, stages
from conformance.harness.core.player import require_evidence
from conformance.harness.core.verdicts import Stage
from conformance.harness.pytorch import compat
from conformance.harness.runner.execution.attempts import attempted
from conformance.harness.runner.execution.blocked import CONTROLS
from conformance.harness.runner.execution.copy_modules import copy_when_imported
from conformance.harness.runner.execution.jobs import Ask, Attempt, Job, Record, WriteCorpus
from conformance.harness.targets.registry import resolve
from conformance.harness.targets.requirement import call_requirement
from conformance.harness.targets.routes.onnx import OnnxTarget
from conformance.harness.targets.subject import Subject
from conformance.harness.targets.trace_writer import TraceWriter
from conformance.harness.usermodel.cases import model_case
from conformance.harness.usermodel.culprit import CulpritSearch
from conformance.harness.usermodel.examine import examine, without_rnns
from conformance.harness.usermodel.saving import save_flat_model
from conformance.harness.usermodel.shipping import ship
from conformance.harness.usermodel.user_model import load
from conformance.shims.kernels.onnx_workarounds import bare_nodes


def execute(job: Job) -> tuple[Attempt, Outcome | None]:
    """How the job ended, and the exception behind that for a debugger."""
    return attempted(job, _run)


def _run(job: Job) -> tuple[float, int] | None:
    __tracebackhide__ = True
    task, setup = job.task, job.setup
    if job.model:
        stages.enter(Stage.CAPTURE)  # from here on, the time limit runs
    if isinstance(task, Ask) and task.do == "facts":
        Path(task.answer).write_text(examine(str(job.model), job.seed).model_dump_json(), encoding="utf-8")
        return None
    if isinstance(task, Record):
        for reference in filter(None, [job.model, setup.reference if setup.vendor else None]):
            copy_when_imported(reference, Path(task.folder))
    case = _case_of(job).but(seed=job.seed, device=setup.device)
    if setup.device != "cpu":
        compat.forbid_tf32()
    with chdir("."):  # a shim's file may change folder, and the target's reference may be relative too
        applied = shims.resolve(*setup.shims)
    with ExitStack() as stack:
        lost_provider = stack.enter_context(watching_sessions()) if setup.vendor else None
        target = resolve(setup.reference)
        # The next job in this process must not see this one's settings.
        stack.enter_context(mock.patch.dict(vars(target), options={**target.options, **setup.options}))
        if setup.opset:
            vars(target)["opset"] = setup.opset
        if not setup.vendor and (reason := target.broken_imports()):
            raise skip(reason)
        subject = _subject(target, job)
        # Seeding every kind of device records a traceback for each, which takes a quarter of a quick case.
        (torch.default_generator.manual_seed if setup.device == "cpu" else torch.manual_seed)(case.entropy + 1)
        with in_target(Stage.CAPTURE):
            stack.enter_context(shims.applied(*applied))
        if not job.model and (setup.vendor or setup.reference.startswith(CONTROLS)):
            stack.enter_context(bare_nodes())
        if isinstance(task, Ask) and task.do == "culprit":
            if culprit := CulpritSearch(case, target).culprit():  # or else the file stays absent
                Path(task.answer).write_text(culprit.model_dump_json(), encoding="utf-8")
            return None
        if isinstance(task, Ask) and task.do in ("second-export", "save"):
            ship(case, target, Path(task.answer), save=task.do == "save")
            return None
        call_requirement(case, subject, setup.vendor)
        require_evidence(lost_provider)
        subject.close()
    return subject.player.closest


def _case_of(job: Job) -> Case:
    if job.model:
        with chdir("."):
            given = load(job.model, job.seed)
        plain = isinstance(job.task, Ask) and job.task.do == "without-rnns"
        return model_case(job.model, job.case, without_rnns(given) if plain else given)
    if (case := find(job.case)) is None:
        raise HarnessError(f"There is no case {job.case}.")
    return case


def _subject(target: Target, job: Job) -> Subject:
    if isinstance(job.task, WriteCorpus) and isinstance(target, OnnxTarget):
        from conformance.harness.targets.corpus_writer import CorpusWriter  # which needs onnx

        return CorpusWriter(target, Path(job.task.folder))
    subject = Subject(target)
    if isinstance(job.task, Record):
        subject.player.listener = TraceWriter(
            subject.player, Path(job.task.folder), save_flat_model if job.model else save_model
        )
    return subject
