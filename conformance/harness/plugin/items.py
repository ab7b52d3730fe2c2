"""The jobs as pytest items. This is all that an xdist worker does, so a worker never imports torch."""

import os
from collections import defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel, Field

from conformance.harness.execution.isolation import CASE_ENVIRONMENT, Isolator
from conformance.harness.execution.jobs import HarnessError, Job, starting_order
from conformance.harness.files import PACKAGE
from conformance.harness.results.baseline import Baseline
from conformance.harness.results.expectations import Expectations
from conformance.harness.results.report import Report, Result
from conformance.harness.results.text import explain
from conformance.harness.results.verdicts import Verdict


class Plan(BaseModel):
    """What the controller decided, in a form that can be sent to a worker on any machine."""

    jobs: list[Job]
    forks: bool
    folder: Path = Field(default_factory=Path.cwd)  # a remote worker starts elsewhere, but references are relative
    expectations: Expectations
    baseline: Baseline | None
    recording: bool  # whether the run's verdicts will become the baseline
    report: Report

    def judge(self, job: Job, result: Result) -> Result:
        if self.recording:
            return result
        if self.baseline is not None:
            return self.baseline.judge(result)
        return self.expectations.judge(result, must_pass=job.claimed)


def item_name(job: Job) -> str:
    return f"{job.case}@{job.target}".encode("unicode_escape").decode()


class CaseItem(pytest.Item):
    def __init__(self, *, job: Job, runner: "Runner", **options: Any) -> None:
        super().__init__(**options)
        self.job, self.runner = job, runner
        self.result: Result | None = None

    def runtest(self) -> None:
        __tracebackhide__ = True
        plan, cause = self.runner.plan, None
        if self.config.getoption("usepdb", False) and not (self.job.unavailable or self.job.unsupported):
            from conformance.harness.execution.execute import execute

            os.environ.update(CASE_ENVIRONMENT)
            result, cause = execute(self.job)
        else:
            result = self.runner.isolator.run(self.job)
        self.result = result = plan.judge(self.job, result)
        if cause is not None and result.verdict != Verdict.SKIPPED:
            raise cause.__cause__ or cause  # the debugger opens where it went wrong, for a known failure too
        if result.differs:
            pytest.fail(explain(plan.report, result), pytrace=False)
        if result.verdict == Verdict.SKIPPED:
            pytest.skip(result.message)
        if result.verdict != Verdict.PASS:
            pytest.xfail(result.expected.reason if result.expected else result.message)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, HarnessError):
            return str(excinfo.value)
        if self.result is not None:
            return explain(self.runner.plan.report, self.result)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class TopicFile(pytest.File):
    def __init__(self, *, runner: "Runner", **options: Any) -> None:
        super().__init__(**options)
        self.runner = runner

    def collect(self) -> Iterator[CaseItem]:
        for job in self.runner.by_topic[f"{self.path.parent.name}/{self.path.stem.removeprefix('test_')}"]:
            yield CaseItem.from_parent(self, name=item_name(job), job=job, runner=self.runner)


class Runner:
    """The plugin that collects and runs the jobs."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.isolator = Isolator(plan.forks, plan.folder)
        self.by_topic: dict[str, list[Job]] = defaultdict(list)
        for job in plan.jobs:
            self.by_topic[job.case.rpartition("/")[0]].append(job)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> TopicFile | None:
        if not module_path.resolve().is_relative_to(PACKAGE):
            return None
        return TopicFile.from_parent(parent, path=module_path, runner=self)

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        if hasattr(config, "workerinput"):
            ours = {item.name: item for item in items if isinstance(item, CaseItem)}
            order = starting_order([item.job for item in ours.values()])
            items[:] = [ours[item_name(job)] for job in order] + [i for i in items if not isinstance(i, CaseItem)]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(item, CaseItem) and call.when == "call" and item.result is not None:
            report.rnn_result = item.result.model_dump_json()
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.isolator.close()
