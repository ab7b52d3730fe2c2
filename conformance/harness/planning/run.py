"""One run, from the checks before it to the report after it. It knows nothing of pytest."""

import os

from conformance import __version__, shims
from conformance.harness.errors import UsageError
from conformance.harness.files import ensure_writable
from conformance.harness.planning.environment import describe_environment
from conformance.harness.planning.selection import check_device, choose_targets, plan
from conformance.harness.planning.settings import Settings
from conformance.harness.results.baseline import Baseline, update_baseline
from conformance.harness.results.expectations import Expectations
from conformance.harness.results.report import Report, Result, TargetInfo
from conformance.harness.results.shards import split
from conformance.harness.spec.catalog import catalog
from conformance.harness.targets.base import Target
from conformance.harness.targets.registry import BUILTIN


class Run:
    def __init__(self, settings: Settings) -> None:
        if os.environ.get("EXPECTTEST_ACCEPT"):
            raise UsageError("EXPECTTEST_ACCEPT is set, which would make every snapshot pass. Unset it.")
        targets = choose_targets(settings)
        self.jobs = plan(settings, targets)
        check_device(settings.device)
        environment = describe_environment(
            settings.device, [name for t in targets.values() for name in t.requires], settings.option_texts
        )
        applied = [shim.name for shim in shims.resolve(*settings.shim)]
        self.expectations = Expectations.load(settings.expectations, environment, applied)
        self.path = (settings.out / "report.json").resolve()
        ensure_writable(self.path)
        skipped = {job.target: job.unavailable for job in self.jobs if job.unavailable}
        notes = self.expectations.notes if any(name in BUILTIN for name in targets) else []
        whole_level = plan(settings.model_copy(update={"case": []}), targets) if settings.case else self.jobs
        self._whole_level = {(job.case, job.target) for job in whole_level}
        shard = None
        if settings.shard is not None:
            keys = [(job.case, job.target) for job in self.jobs]
            shard, own = split(keys, [job.cost for job in self.jobs], settings.shard)
            self._whole_level -= {key for position, key in enumerate(keys) if position not in own}
            self.jobs = [job for position, job in enumerate(self.jobs) if position in own]
        self._update = settings.baseline.resolve() if settings.baseline and settings.update_baseline else None
        self.baseline = _read_baseline(settings)
        if self.baseline and (orphans := self.baseline.orphans(catalog())):
            notes = [*notes, f"These baseline entries are stale, as no such case exists: {', '.join(orphans)}."]
        self._results: dict[tuple[str, str], Result] = {}
        self.report = Report(
            complete=False,
            version=__version__,
            level=settings.level,
            shard=shard,
            seed=settings.seed,
            environment=environment,
            targets=[_describe(reference, target) for reference, target in targets.items()],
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
        if self._update:
            update_baseline(self._update, self.report)
        return self.report


def _read_baseline(settings: Settings) -> Baseline | None:
    if settings.baseline is None:
        if settings.update_baseline:
            raise UsageError("--update-baseline needs --baseline FILE.")
        return None
    if settings.update_baseline:
        ensure_writable(settings.baseline)
    if settings.baseline.exists():
        return Baseline.read(settings.baseline)
    if settings.update_baseline:
        return Baseline()
    raise UsageError(f"There is no baseline {settings.baseline}. Add --update-baseline to write it.")


def _describe(reference: str, target: Target) -> TargetInfo:
    declared = ["runs on PyTorch's kernels"] if target.runs_on_torch and reference not in BUILTIN else []
    if target.precision:
        declared.append(f"{str(target.precision).removeprefix('torch.')} precision")
    return TargetInfo(name=target.name, reference=reference, builtin=reference in BUILTIN, declared=declared)
