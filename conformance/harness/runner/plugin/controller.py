"""The plugin that gathers results from this process or from xdist's workers, and has the report written."""

import io
import sys
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from typing import Any

import pytest

from conformance.harness.core.errors import UsageError
from conformance.harness.report import terminal
from conformance.harness.runner.planning.recorder import RunRecorder
from conformance.harness.runner.plugin.items import item_name, result_of
from conformance.harness.system.processes import interruptible


class Controller:
    def __init__(self, recorder: RunRecorder) -> None:
        self._recorder = recorder
        self._jobs = {item_name(job): job for job in recorder.plan.jobs}

    def pytest_report_header(self) -> list[str]:
        return self._recorder.header()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        signals = ExitStack()
        signals.enter_context(interruptible())
        session.config.add_cleanup(signals.close)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if not session.testsfailed or session.config.option.continue_on_collection_errors:
            self._collected(session.config, (item.nodeid for item in session.items))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: list[str]) -> None:
        self._collected(node.config, ids)

    def _collected(self, config: pytest.Config, node_ids: Iterable[str]) -> None:
        """A session that will run no case leaves the folder as it is."""
        selected = [job.key for node_id in node_ids if (job := self._jobs.get(node_id.partition("::")[2]))]
        dry = config.option.collectonly or config.getoption("setuponly", False)
        if selected and not dry and not self._recorder.started:
            try:
                self._recorder.start(selected)
            except UsageError as error:
                pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := result_of(report):
            try:
                self._recorder.add(result)
            except UsageError as error:
                self._recorder.problems.append(str(error))
        elif report.failed and (job := self._jobs.get(report.nodeid.partition("::")[2])):
            self._recorder.add_problem(job, report.longreprtext)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """Before xdist waits for its workers, so that a second Ctrl-C does not cost the report."""
        if self._recorder.started:
            self._recorder.finish()
            if self._recorder.problems or (self._recorder.broken and session.exitstatus == pytest.ExitCode.OK):
                session.exitstatus = pytest.ExitCode.INTERRUPTED
        return (yield)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._recorder.started:
            text, width = io.StringIO(), terminal.plain_console(file=sys.__stdout__).width
            self._recorder.summarise(terminal.plain_console(file=text, width=width), differences=False)
            terminalreporter.write_sep("=", "rnn-conformance")
            terminalreporter.write(text.getvalue())
