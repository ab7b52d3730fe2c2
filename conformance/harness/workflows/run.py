"""`run`: from settings to a report and an exit status."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress

from conformance.harness.errors import UsageError
from conformance.harness.execution.debugging import check_debuggable, stream_with_debugger
from conformance.harness.execution.jobs import Job
from conformance.harness.execution.scheduler import Finished, Scheduler, worker_count
from conformance.harness.planning.logbook import Logbook
from conformance.harness.planning.settings import Settings
from conformance.harness.processes import interruptible
from conformance.harness.results import terminal
from conformance.harness.results.report import Result


def run_suite(settings: Settings, workers: str = "auto", *, remote: Sequence[str] = (), pdb: bool = False) -> int:
    """0 if all is as expected, 1 if not, and 2 if the run broke."""
    count, console = worker_count(workers), terminal.plain_console()
    if pdb:
        check_debuggable()
    with interruptible(), ExitStack() as stack:
        logbook = Logbook(settings)
        plan = logbook.plan
        console.print("\n".join(logbook.header()), soft_wrap=True)

        def stream(jobs: list[Job]) -> Iterator[Finished]:
            if pdb:
                return stream_with_debugger(jobs, plan.folder)
            if remote and jobs:
                from conformance.harness.plugin.remote import stream_remotely

                return stack.enter_context(closing(stream_remotely(plan, jobs, remote)))
            return stack.enter_context(Scheduler(plan.settings.forks, count, plan.folder)).stream(jobs)

        logbook.start([job.key for job in plan.jobs])
        progress = terminal.ProgressBar(console, len(plan.jobs), len(logbook.results), live=not pdb)
        with suppress(KeyboardInterrupt), closing(progress):
            try:
                for job, ended in stream([job for job in plan.jobs if job.key not in logbook.results]):
                    logbook.add(ended) if isinstance(ended, Result) else logbook.add_problem(job, ended)
                    progress.advance()
            except UsageError as error:
                logbook.problems.append(str(error))
        logbook.finish()  # before the workers are waited for, so that a second Ctrl-C does not cost the report
    logbook.summarise(console, differences=True)
    return 2 if logbook.broken else int(any(result.differs for result in logbook.report.results))
