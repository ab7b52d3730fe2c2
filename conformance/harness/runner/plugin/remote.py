"""Running a plan's jobs on xdist's remote workers. pytest gets a process of its own, free of any project's settings."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from typing import IO

import pytest

from conformance.harness.core.errors import HarnessError, UsageError, last_lines
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.isolation import inherited_variables
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.execution.scheduler import Finished
from conformance.harness.runner.planning.plan import Plan
from conformance.harness.runner.plugin.items import Assignment, Runner, item_name, result_of
from conformance.harness.system.children import start_child
from conformance.harness.system.files import PACKAGE, SUITES

_ON_ITS_OWN = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}


def stream_remotely(plan: Plan, jobs: Sequence[Job], workers: Sequence[str]) -> Generator[Finished, None, None]:
    """As `Scheduler.stream`. `workers` are xdist's specifications."""
    waiting = {item_name(job): job for job in jobs}
    command, variables = [sys.executable, "-P", "-m", __name__, *workers], {**inherited_variables(), **_ON_ITS_OWN}
    with tempfile.TemporaryFile() as assignment:
        assignment.write(Assignment(plan=plan.model_copy(update={"jobs": jobs})).model_dump_json().encode())
        assignment.seek(0)
        with start_child(command, env=variables, stdin=assignment, stdout=subprocess.PIPE, grace=10) as child:
            for name, result, failure in map(json.loads, child.process.stdout or ()):
                if job := waiting.pop(name, None):
                    yield job, Result.model_validate(result) if result else HarnessError(failure)
            if waiting:
                raise UsageError("\n".join(["The remote workers stopped early:", *last_lines(child.output())]))


class _Relay:
    def __init__(self, lines: IO[str]) -> None:
        self._lines = lines

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (result := result_of(report)) or report.failed:
            line = report.nodeid.partition("::")[2], result and result.model_dump(mode="json"), report.longreprtext
            print(json.dumps(line), file=self._lines, flush=True)


def _main(workers: list[str]) -> None:
    runner, lines = Runner(Assignment.model_validate_json(sys.stdin.buffer.read())), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    arguments = [f"--config-file={os.devnull}", f"--rootdir={PACKAGE}", "--noconftest", "--assert=plain", "--tb=line"]
    arguments += ["-p", "rnn_conformance_plugin", "-p", "xdist", "-p", "no:cacheprovider", "-p", "no:tmpdir"]
    # By module, since xdist refuses to send a path that it has not copied.
    arguments += ["--pyargs", *(f"conformance.{suite}" for suite in (*SUITES, "model"))]
    pytest.main([*arguments, "--dist=load", *(f"--tx={spec}" for spec in workers)], plugins=[runner, _Relay(lines)])


if __name__ == "__main__":
    _main(sys.argv[1:])
