"""Starting pytest on the suite, free of the settings and plugins of whatever project we are in."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from typing import Any
from unittest import mock

import pytest
from rich.console import Console

from conformance.harness.errors import UsageError
from conformance.harness.execution.scheduler import worker_count
from conformance.harness.files import PACKAGE, SUITES
from conformance.harness.plugin.activate import CONSOLE, CONTROLLER
from conformance.harness.results.terminal import plain_console


class _Host:
    def __init__(self, console: Console | None) -> None:
        self._console = console
        self.controller: Any = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if self._console:
            config.stash[CONSOLE] = self._console

    def pytest_unconfigure(self, config: pytest.Config) -> None:
        self.controller = config.pluginmanager.get_plugin(CONTROLLER)


def launch(flags: dict[str, Any], workers: str, *, remote: Sequence[str] = (), pdb: bool = False) -> int:
    """Run the suite with each flag as `--rnn-<flag>`, and return the exit status of the `run` command."""
    arguments = [f"--config-file={os.devnull}", f"--rootdir={PACKAGE}", "--noconftest", "-s", "--assert=plain"]
    arguments += ["-p", "rnn_conformance_plugin", "-p", "xdist", "-p", "no:cacheprovider"]
    if remote and not pdb:
        # By module, since xdist refuses to send a path that it has not copied.
        arguments += ["--pyargs", *(f"conformance.{suite}" for suite in SUITES)]
        arguments += ["--dist=load", *(f"--tx={spec}" for spec in remote)]
    else:
        arguments += [str(PACKAGE), "--pdb" if pdb else f"--numprocesses={worker_count(workers)}"]
    for name, value in flags.items():
        values = value if isinstance(value, list) else [] if value is None else [value]
        arguments += [f"--rnn-{name}" if item is True else f"--rnn-{name}={item}" for item in values]
    host, hidden = _Host(None if pdb else plain_console(file=sys.stdout)), io.StringIO()
    with ExitStack() as stack:
        stack.enter_context(
            mock.patch.dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="", PYTEST_PLUGINS="")
        )
        if not pdb:
            stack.enter_context(redirect_stdout(hidden))
            stack.enter_context(redirect_stderr(hidden))
        status = pytest.main(arguments, plugins=[host])
    if status == pytest.ExitCode.USAGE_ERROR and not pdb:
        raise UsageError(hidden.getvalue().rpartition("ERROR: ")[2].strip())
    if status == pytest.ExitCode.INTERNAL_ERROR or not (host.controller and host.controller.finished):
        print(hidden.getvalue(), file=sys.stderr)
    return int(status) if status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) else 2
