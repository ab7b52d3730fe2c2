"""The parts of a job that concern a user's model."""

from contextlib import chdir
from pathlib import Path

from conformance.harness.cases.case import Case
from conformance.harness.core.failure import stages
from conformance.harness.core.verdicts import Stage
from conformance.harness.runner.execution.copy_modules import copy_when_imported
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.targets.routes.base import Target
from conformance.harness.usermodel import examine
from conformance.harness.usermodel.cases import model_cases
from conformance.harness.usermodel.culprit import CulpritSearch
from conformance.harness.usermodel.user_model import load


def model_case(job: Job) -> Case:
    """With the model as its argument."""
    stages.enter(Stage.CAPTURE)  # from here on, the time limit runs
    if job.record:
        copy_when_imported(str(job.model), Path(job.record))
    with chdir("."):
        given = load(str(job.model), job.seed)
    case = next(case for case in model_cases(str(job.model)) if case.id == job.case)
    return case.but(arguments={"given": examine.without_rnns(given) if job.inquiry == "stand-ins" else given})


def answer_with_facts(job: Job) -> None:
    stages.enter(Stage.CAPTURE)
    Path(str(job.answer)).write_text(examine.examine(str(job.model), job.seed).model_dump_json(), encoding="utf-8")


def answer_with_culprit(job: Job, case: Case, target: Target) -> None:
    """The file stays absent if there is none."""
    if culprit := CulpritSearch(case, target).culprit():
        Path(str(job.answer)).write_text(culprit.model_dump_json(), encoding="utf-8")
