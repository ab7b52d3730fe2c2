"""What is kept of a plan's results: the journal while it runs, and then the report and the baseline."""

import hashlib
import shlex
from collections.abc import Collection
from contextlib import ExitStack, chdir, suppress
from pathlib import Path
from typing import Any

from rich.console import Console

from conformance.harness.core.errors import UsageError
from conformance.harness.report.baseline import update_baseline
from conformance.harness.report.causes import causes_of
from conformance.harness.report.journal import Heading, Journal, read_journal
from conformance.harness.report.report import Report, Result
from conformance.harness.report.terminal import header, print_summary
from conformance.harness.report.text import printable
from conformance.harness.runner.execution.jobs import Job, Key
from conformance.harness.runner.planning.plan import Plan, make_plan
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.runner.planning.survey import Survey
from conformance.harness.system.files import ensure_writable, is_stream, read_text, sole_writer, write_atomically

_PROBLEMS_SHOWN = 5
_SELECTION = "the selection of cases"
_PLACE = {"out", "resume"}  # the settings that do not change what a run is


class RunRecorder:
    """It plans a run, or takes up the unfinished one in `settings.out`. Nothing is written before `start`."""

    def __init__(self, settings: Settings, found: Survey | None = None) -> None:
        earlier, results = read_journal(settings.out) if settings.resume else (None, [])
        self.path, folder = settings.out.resolve() / "report.json", Path.cwd()
        if earlier and settings.model_fields_set <= _PLACE:
            settings = Settings.parse(**{**earlier.settings, "out": self.path.parent, "resume": True})
            folder = earlier.folder if earlier.folder.is_dir() else folder
        with chdir(folder):
            self.plan = make_plan(settings, found)
        self.report = self.plan.report
        given = settings.model_dump(mode="json", exclude_unset=True, exclude=_PLACE)
        self._heading = Heading(settings=given, folder=folder, facts=_facts(self.plan))
        if earlier:
            _refuse_changes(earlier.facts, self._heading.facts, [*self.plan.code.all(), _SELECTION])
            if earlier.selected is not None:
                keys = set(earlier.selected)
                self.plan.jobs = [job for job in self.plan.jobs if job.key in keys]
                self._heading.selected = earlier.selected
        ensure_writable(self.path)
        self._previous = self.path.with_name("report.previous.json")
        self._baseline = folder / settings.baseline if settings.baseline and settings.update_baseline else None
        self.results: dict[Key, Result] = {(result.case, result.target): result for result in results}
        self.problems: list[str] = []
        self._selected: set[Key] = set()
        self._journal: Journal | None = None
        self._held = ExitStack()

    @property
    def started(self) -> bool:
        return self._journal is not None

    def header(self) -> list[str]:
        resumed = f"Resuming with {len(self.results)} of {len(self.plan.jobs)} verdicts"
        return [*header(self.report), resumed] if self.plan.settings.resume else header(self.report)

    def start(self, selected: Collection[Key]) -> None:
        """From now on, no earlier report can pass for this run's. A finished one is kept until this one is."""
        planned = {job.key for job in self.plan.jobs}
        self._selected = planned if self.plan.settings.resume else set(selected)
        if self._selected != planned:
            self._heading.selected = sorted(self._selected)
        with ExitStack() as held:
            held.enter_context(sole_writer(self.path.parent, **{self.path.stem: Report, self._previous.stem: Report}))
            self._journal = Journal(self.path.parent, self._heading, list(self.results.values()))
            if not is_stream(self.path):
                with suppress(UsageError):
                    if Report.read(self.path).complete:
                        write_atomically(self._previous, read_text(self.path))
                self.report.write(self.path)
            self._held = held.pop_all()

    def add(self, result: Result) -> None:
        """`result` is as the case gave it, before it was held to anything."""
        assert self._journal
        if (key := (result.case, result.target)) not in self.results:
            self.results[key] = result
            self._journal.add(result)

    def add_problem(self, job: Job, why: object) -> None:
        self.problems.append(f"{job.case} on {job.target} got no verdict: {why}")

    def finish(self) -> None:
        """Write the report and the baseline. The journal stays if there is more to do."""
        assert self._journal
        plan, report = self.plan, self.report
        done = [job for job in plan.jobs if job.key in self.results and job.key in self._selected]
        report.results = [plan.judge(job, self.results[job.key]) for job in done]
        report.complete = len(done) == len(self._selected)
        report.filtered = self._selected != plan.whole_level
        report.causes = causes_of(report)
        try:
            report.write(self.path)
            if self._baseline and report.results:
                update_baseline(self._baseline, report, plan.has_case)
        except UsageError as error:
            self.problems.append(str(error))
        over = report.complete and not self.problems
        self._journal.close(remove=over)
        if over:
            self._previous.unlink(missing_ok=True)
        self._held.close()

    @property
    def broken(self) -> bool:
        """Whether the run failed to judge its targets, whatever the verdicts that it did give."""
        return bool(self.problems or not self.report.complete or self.report.only_blocked())

    def summarise(self, console: Console, differences: bool) -> None:
        print_summary(console, self.report, differences=differences)
        lines = list(dict.fromkeys(self.problems))[:_PROBLEMS_SHOWN]
        if self._baseline and self.report.results and not self.problems:
            lines.append("The verdicts are recorded in the baseline.")
        if not self.report.complete:
            lines.append(
                f"To finish it: {shlex.join(['rnn-conformance', 'run', '--resume', '--out', str(self.path.parent)])}"
            )
        if self._previous.exists():
            lines.append(f"The report of the last finished run is now {self._previous}")
        console.print(printable("\n".join([*lines, f"Report: {self.path}"])), soft_wrap=True)


def _facts(plan: Plan) -> dict[str, Any]:
    settings, environment = plan.settings.model_dump(mode="json", exclude=_PLACE), plan.report.environment
    jobs = "".join(job.model_dump_json() for job in plan.jobs)
    return {
        **{f"--{name.replace('_', '-')}": value for name, value in settings.items()},
        "the version of rnn-conformance": plan.report.version,
        **{f"the version of {name}": version for name, version in environment.packages.items()},
        **{f"the environment's {name}": value for name, value in environment.model_dump(exclude={"packages"}).items()},
        **plan.code.all(),
        _SELECTION: hashlib.sha256(jobs.encode()).hexdigest()[:16],
    }


def _refuse_changes(before: dict[str, Any], now: dict[str, Any], digests: Collection[str]) -> None:
    for name in {**before, **now}:
        if before.get(name) != now.get(name):
            values = "" if name in digests else f", from {before.get(name)} to {now.get(name)}"
            raise UsageError(
                f"Cannot resume, as {name} has changed since the run began{values}. "
                "Change it back, or start again without --resume."
            )
