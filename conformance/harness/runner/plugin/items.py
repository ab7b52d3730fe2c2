"""The jobs as pytest items. This is all that an xdist worker does, so a worker never imports torch."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel

from conformance.harness.core.errors import DiskFull, HarnessError
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.editions import MODELS
from conformance.harness.report.report import Result
from conformance.harness.report.text import explain
from conformance.harness.runner.execution.debugging import execute_here
from conformance.harness.runner.execution.isolation import Isolator
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.planning.plan import Plan
from conformance.harness.system.files import PACKAGE


class Assignment(BaseModel):
    """What a worker is sent."""

    plan: Plan
    finished: list[Result] = []  # before the run was resumed


def item_name(job: Job) -> str:
    return f"{job.case}@{job.target}".encode("unicode_escape").decode()


def result_of(report: pytest.TestReport) -> Result | None:
    return Result.model_validate_json(report.rnn_result) if hasattr(report, "rnn_result") else None


class CaseItem(pytest.Item):
    def __init__(self, *, job: Job, runner: "Runner", **options: Any) -> None:
        super().__init__(**options)
        self.job, self.runner = job, runner
        self.result: Result | None = None

    def runtest(self) -> None:
        __tracebackhide__ = True
        plan, cause = self.runner.plan, None
        if self.job.key in self.runner.finished:
            self.result = self.runner.finished[self.job.key]
        elif self.config.getoption("usepdb", False):
            self.result, cause = execute_here(self.job, plan.folder)
        else:
            self.result = self.runner.isolator.run(self.job)
        result = plan.judge(self.job, self.result)
        if cause is not None:
            raise cause  # the debugger opens where it went wrong, for a known failure too
        if result.differs:
            pytest.fail(explain(plan.report, result), pytrace=False)
        if result.verdict == Verdict.SKIPPED:
            pytest.skip(result.message)
        if result.verdict != Verdict.PASS:
            message = f"new: {result.message}" if result.new else result.message
            pytest.xfail(result.expected.reason if result.expected else message)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, HarnessError | DiskFull):
            return str(excinfo.value)
        if self.result is not None:
            return explain(self.runner.plan.report, self.runner.plan.judge(self.job, self.result))
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class TopicFile(pytest.File):
    def __init__(self, *, runner: "Runner", **options: Any) -> None:
        super().__init__(**options)
        self.runner = runner

    def collect(self) -> Iterator[CaseItem]:
        suite, topic = self.path.parent.name, self.path.stem.removeprefix("test_")
        for job in self.runner.by_topic.get(f"{suite}/{topic}", ()):
            item = CaseItem.from_parent(self, name=item_name(job), job=job, runner=self.runner)
            for name in dict.fromkeys((suite, topic)):
                item.add_marker(name)
            yield item


class Runner:
    """The plugin that collects and runs the jobs."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment, self.plan = assignment, assignment.plan
        self.finished = {(result.case, result.target): result for result in assignment.finished}
        self.isolator = Isolator(self.plan.settings.forks, self.plan.folder)
        self.by_topic: dict[str, list[Job]] = defaultdict(list)
        for job in self.plan.jobs:
            self.by_topic["model/model" if job.case.startswith(MODELS) else job.case.rpartition("/")[0]].append(job)

    def pytest_configure(self, config: pytest.Config) -> None:
        for name in sorted({name for case in (*self.plan.case_ids, "model") for name in case.split("/")[:2]}):
            config.addinivalue_line("markers", f"{name}: a suite or topic of rnn-conformance")
        if getattr(config.option, "maxschedchunk", 0) is None:
            config.option.maxschedchunk = 1  # or xdist would hand all the slowest cases to its first worker

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["rnn_assignment"] = self._assignment.model_dump_json()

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


def starting_order(jobs: Iterable[Job]) -> list[Job]:
    """Slow jobs first, so that no worker is left alone with one at the end.

    But two of each target lead, since xdist starts each worker with two. Workers then begin on different targets,
    and do not wait for each other's precompiled headers.
    """
    leading: dict[str, list[Job]] = {}
    rest: list[Job] = []
    for job in sorted(jobs, key=lambda job: -job.cost):
        pair = leading.setdefault(job.target, [])
        (pair if len(pair) < 2 else rest).append(job)
    return [*chain(*leading.values()), *rest]
