"""Turning a pytest run that points at the suite into a conformance run."""

import pytest

from conformance.harness.core.errors import HarnessError, UsageError
from conformance.harness.runner.execution.debugging import check_debuggable
from conformance.harness.runner.planning.recorder import RunRecorder
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.runner.plugin.controller import Controller
from conformance.harness.runner.plugin.items import Assignment, Runner


def activate(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(Runner(Assignment.model_validate_json(config.workerinput["rnn_assignment"])))
    elif not any(isinstance(plugin, Runner) for plugin in config.pluginmanager.get_plugins()):
        try:
            if config.getoption("usepdb", False):
                check_debuggable()
            recorder = RunRecorder(
                Settings.parse(**{n: config.getoption(f"rnn_{n}", None) for n in Settings.model_fields})
            )
        except (UsageError, HarnessError) as error:
            raise pytest.UsageError(str(error)) from error
        config.pluginmanager.register(Controller(recorder))
        config.pluginmanager.register(Runner(Assignment(plan=recorder.plan, finished=list(recorder.results.values()))))
