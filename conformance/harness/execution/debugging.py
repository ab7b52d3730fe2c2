"""Running jobs in this very process, where a debugger can follow them."""

import pdb
from collections.abc import Generator, Sequence

from conformance.harness.execution.isolation import CASE_ENVIRONMENT
from conformance.harness.execution.jobs import Job
from conformance.harness.execution.scheduler import Finished
from conformance.harness.processes import variables
from conformance.harness.results.report import Result
from conformance.harness.results.text import headline, printable


def execute_here(job: Job) -> tuple[Result, BaseException | None]:
    """The result, and for a failure the exception that was raised where it went wrong. There is no control run."""
    if result := job.foregone():
        return result, None
    with variables(**CASE_ENVIRONMENT):
        from conformance.harness.execution.execute import execute

        attempt, outcome = execute(job)
    cause = outcome.__cause__ or outcome if outcome and outcome.verdict.counts_against else None
    if isinstance(cause, KeyboardInterrupt):
        raise cause
    return attempt.result, cause


def stream_with_debugger(jobs: Sequence[Job]) -> Generator[Finished, None, None]:
    """As `Scheduler.stream`, with the debugger opened on each failure. Quitting it ends the run."""
    for job in jobs:
        result, cause = execute_here(job)
        yield job, result
        if cause:
            print(f"{headline(result)}\n{printable(result.message)}")
            debugger = pdb.Pdb()
            debugger.reset()
            debugger.interaction(None, cause.__traceback__)
            if debugger.quitting:
                return
