"""`run`: from settings to a report and an exit status."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress

from conformance.harness.core.errors import UsageError
from conformance.harness.report import terminal
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.debugging import check_debuggable, stream_with_debugger
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.execution.scheduler import Finished, Scheduler, worker_count
from conformance.harness.runner.planning.recorder import RunRecorder
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.processes import interruptible


def run_suite(settings: Settings, workers: str = "auto", *, remote: Sequence[str] = (), pdb: bool = False) -> int:
    """0 if all is as expected, 1 if not, and 2 if the run broke."""
    count, console = worker_count(workers), terminal.plain_console()
    if pdb:
        check_debuggable()
    with interruptible(), ExitStack() as stack:
        recorder = RunRecorder(settings)
        plan = recorder.plan
        console.print("\n".join(recorder.header()), soft_wrap=True)

        def stream(jobs: list[Job]) -> Iterator[Finished]:
            if pdb:
                return stream_with_debugger(jobs, plan.folder)
            if remote and jobs:
                from conformance.harness.runner.plugin.remote import stream_remotely

                return stack.enter_context(closing(stream_remotely(plan, jobs, remote)))
            return stack.enter_context(Scheduler(plan.settings.forks, count, plan.folder)).stream(jobs)

        recorder.start([job.key for job in plan.jobs])
        progress = terminal.ProgressBar(console, len(plan.jobs), len(recorder.results), live=not pdb)
        with suppress(KeyboardInterrupt), closing(progress):
            try:
                for job, ended in stream([job for job in plan.jobs if job.key not in recorder.results]):
                    recorder.add(ended) if isinstance(ended, Result) else recorder.add_problem(job, ended)
                    progress.advance()
            except UsageError as error:
                recorder.problems.append(str(error))
        recorder.finish()  # before the workers are waited for, so that a second Ctrl-C does not cost the report
    recorder.summarise(console, differences=True)
    return 2 if recorder.broken else int(any(result.differs for result in recorder.report.results))
