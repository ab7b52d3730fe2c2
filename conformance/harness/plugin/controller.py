"""The plugin that gathers results from this process or from xdist's workers, and writes the report."""

import io
import signal
import sys
import threading
from collections.abc import Generator, Iterable
from functools import partial
from typing import Any

import pytest
from rich.console import Console

from conformance.harness.errors import UsageError
from conformance.harness.planning.run import Run
from conformance.harness.plugin.items import Plan, item_name
from conformance.harness.results import terminal
from conformance.harness.results.report import Result
from conformance.harness.results.text import printable


class Controller:
    """With a `console`, it shows the run itself. Without one, it adds to pytest's own output."""

    def __init__(self, run: Run, plan: Plan, console: Console | None) -> None:
        self._run, self._plan, self._console = run, plan, console
        self._keys = {item_name(job): (job.case, job.target) for job in run.jobs}
        self._selected: set[tuple[str, str]] = set()
        self._progress: terminal.ProgressBar | None = None
        self._interrupted = False
        self.finished = False
        self.problems: list[str] = []

    def pytest_report_header(self) -> list[str]:
        return terminal.header(self._run.report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if threading.current_thread() is threading.main_thread():  # a cancelled CI job ends as Ctrl-C does
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            session.config.add_cleanup(partial(signal.signal, signal.SIGTERM, previous))  # type: ignore[arg-type]
        if self._console:
            self._console.print("\n".join(terminal.header(self._run.report)), soft_wrap=True)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["rnn_plan"] = self._plan.model_dump_json()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._collected(item.nodeid for item in session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._collected(ids)

    def _key(self, node_id: str) -> tuple[str, str] | None:
        return self._keys.get(node_id.partition("::")[2])

    def _collected(self, node_ids: Iterable[str]) -> None:
        self._selected = set(filter(None, map(self._key, node_ids)))
        if self._console and self._selected and not self._progress:
            self._progress = terminal.ProgressBar(self._console, len(self._selected))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "rnn_result"):
            self._run.add(Result.model_validate_json(report.rnn_result))
            if self._progress:
                self._progress.advance()
        elif report.failed and (key := self._key(report.nodeid)):
            self.problems.append(f"{key[0]} on {key[1]} got no verdict: {report.longreprtext}")

    def pytest_keyboard_interrupt(self) -> None:
        self._interrupted = True

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        if self._progress:
            self._progress.close()
        if not session.config.option.collectonly:
            self._finish(session)
        return (yield)

    def _finish(self, session: pytest.Session) -> None:
        """Before xdist waits for its workers, so that a second Ctrl-C does not cost the report."""
        try:
            self._run.finish(self._selected, self._interrupted)
        except UsageError as error:
            self.problems.append(str(error))
        self.finished = True
        if self.problems:
            session.exitstatus = pytest.ExitCode.INTERRUPTED
        if self._console:
            self._summarise(self._console, differences=True)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.finished and not self._console:
            text = io.StringIO()
            width = terminal.plain_console(file=sys.__stdout__).width
            self._summarise(terminal.plain_console(file=text, width=width), differences=False)
            terminalreporter.write_sep("=", "rnn-conformance")
            terminalreporter.write(text.getvalue())

    def _summarise(self, console: Console, differences: bool) -> None:
        terminal.print_summary(console, self._run.report, differences=differences)
        for problem in self.problems[:5]:
            console.print(printable(problem), soft_wrap=True)
        if self._plan.recording and not self.problems:
            console.print("The verdicts are recorded in the baseline.")
        if self._run.path.exists():
            console.print(printable(f"Report: {self._run.path}"), soft_wrap=True)
