"""One run, from the checks before it to the report after it. It knows nothing of pytest."""

import os

from conformance import __version__, shims
from conformance.harness.errors import UsageError
from conformance.harness.files import ensure_writable
from conformance.harness.plugin.environment import describe_environment
from conformance.harness.plugin.selection import check_device, choose_targets, plan
from conformance.harness.plugin.settings import Settings
from conformance.harness.results.expectations import Expectations
from conformance.harness.results.report import Report, Result, TargetInfo
from conformance.harness.targets.registry import BUILTIN


class Run:
    def __init__(self, settings: Settings) -> None:
        if os.environ.get("EXPECTTEST_ACCEPT"):
            raise UsageError("EXPECTTEST_ACCEPT is set, which would make every snapshot pass. Unset it.")
        targets = choose_targets(settings)
        self.jobs = plan(settings, targets)
        check_device(settings.device)
        environment = describe_environment(settings.device)
        applied = [shim.name for shim in shims.resolve(*settings.shim)]
        self.expectations = Expectations.load(settings.expectations, environment, applied)
        self.path = (settings.out / "report.json").resolve()
        ensure_writable(self.path)
        skipped = {job.target: job.unavailable for job in self.jobs if job.unavailable}
        notes = self.expectations.notes if any(name in BUILTIN for name in targets) else []
        whole_level = plan(settings.model_copy(update={"case": []}), targets) if settings.case else self.jobs
        self._whole_level = {(job.case, job.target) for job in whole_level}
        self._results: dict[tuple[str, str], Result] = {}
        self.report = Report(
            complete=False,
            version=__version__,
            level=settings.level,
            seed=settings.seed,
            environment=environment,
            targets=[TargetInfo(name=t.name, reference=name, builtin=name in BUILTIN) for name, t in targets.items()],
            shims=applied,
            shim_references=settings.shim,
            notes=[*notes, *(f"{name} is skipped: {reason}." for name, reason in skipped.items())],
            results=[],
        )

    def add(self, result: Result) -> None:
        self._results[result.case, result.target] = result

    def finish(self, selected: set[tuple[str, str]], interrupted: bool) -> Report:
        """Write the report. `selected` are the jobs that were meant to run, after any further filter."""
        keys = [(job.case, job.target) for job in self.jobs]
        self.report.results = [self._results[key] for key in keys if key in self._results]
        self.report.complete = bool(selected) and not interrupted and selected <= self._results.keys()
        self.report.filtered = selected != self._whole_level
        self.report.write(self.path)
        return self.report
