"""Running jobs in this very process, where a debugger can follow them."""

import os
import pdb
import sys
import traceback
from collections.abc import Generator, Sequence
from contextlib import chdir
from pathlib import Path

from conformance.harness.core.errors import HarnessError, UsageError
from conformance.harness.core.failure import Outcome
from conformance.harness.report.report import Result
from conformance.harness.report.text import headline, printable
from conformance.harness.runner.execution.blocked import BEFORE_LOADING
from conformance.harness.runner.execution.isolation import CASE_ENVIRONMENT
from conformance.harness.runner.execution.jobs import Attempt, Job, Replay
from conformance.harness.runner.execution.repairs import decide
from conformance.harness.runner.execution.scheduler import Finished


def check_debuggable() -> None:
    if sys.flags.optimize:
        raise UsageError("--pdb cannot be used with python -O or PYTHONOPTIMIZE, which drop a requirement's asserts.")


def execute_here(job: Job, folder: Path) -> tuple[Result, BaseException | None]:
    """The result, and for a failure the exception that was raised where it went wrong.

    Controls run only where they choose between two artifacts.
    """
    outcomes: list[Outcome | None] = []

    def run(each: Job) -> Attempt:
        os.environ.update(CASE_ENVIRONMENT)  # for good: restoring it would undo what an adapter set at its one import
        with chdir(folder):  # an adapter may change it
            if isinstance(each.task, Replay):
                from conformance.harness.runner.execution.corpus_jobs import replay as execute
            else:
                from conformance.harness.runner.execution.execute import execute

            attempt, outcome = execute(each)
        if outcome and isinstance(outcome.__cause__, KeyboardInterrupt):
            raise outcome.__cause__
        if each.setup.reference == job.setup.reference:
            outcomes.append(outcome)
        return attempt.model_copy(update={"target_ran": attempt.result.stage not in BEFORE_LOADING})

    result = decide(job if job.repair else job.but(controls=[]), run)
    outcome = outcomes[-1] if outcomes and result.verdict.counts_against else None
    return result, outcome and (outcome.__cause__ or outcome)


def stream_with_debugger(jobs: Sequence[Job], folder: Path) -> Generator[Finished, None, None]:
    """As `Scheduler.stream`, with the debugger opened on each failure. Quitting it ends the run."""
    for job in jobs:
        try:
            result, cause = execute_here(job, folder)
            words = f"{headline(result)}\n{result.message}"
        except Exception as error:
            cause, words = error, traceback.format_exc()
            yield job, HarnessError(words)
        else:
            yield job, result
        if cause:
            print(printable(words))
            debugger = pdb.Pdb()
            debugger.reset()
            debugger.interaction(None, cause.__traceback__)
            if debugger.quitting:
                return
