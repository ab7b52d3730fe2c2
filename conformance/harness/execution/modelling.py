"""The parts of a job that concern a user's model."""

from contextlib import chdir
from pathlib import Path

from conformance.harness.execution.jobs import Job
from conformance.harness.execution.siblings import copy_when_imported
from conformance.harness.models import inquiries
from conformance.harness.models.cases import model_cases
from conformance.harness.models.culprit import Search
from conformance.harness.models.given import load
from conformance.harness.results.outcome import stages
from conformance.harness.results.verdicts import Stage
from conformance.harness.spec.case import Case
from conformance.harness.targets.base import Target


def model_case(job: Job) -> Case:
    """With the model as its argument."""
    stages.enter(Stage.CAPTURE)  # from here on, the time limit runs
    if job.record:
        copy_when_imported(str(job.model), Path(job.record))
    with chdir("."):
        given = load(str(job.model), job.seed)
    case = next(case for case in model_cases(str(job.model)) if case.id == job.case)
    return case.but(arguments={"given": inquiries.without_rnns(given) if job.inquiry == "stand-ins" else given})


def answer_with_facts(job: Job) -> None:
    stages.enter(Stage.CAPTURE)
    Path(str(job.answer)).write_text(inquiries.examine(str(job.model), job.seed).model_dump_json(), encoding="utf-8")


def answer_with_culprit(job: Job, case: Case, target: Target) -> None:
    """The file stays absent if there is none."""
    if culprit := Search(case, target).culprit():
        Path(str(job.answer)).write_text(culprit.model_dump_json(), encoding="utf-8")
