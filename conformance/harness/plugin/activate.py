"""Turning a pytest run that points at the suite into a conformance run."""

import pytest

from conformance.harness.errors import HarnessError, UsageError
from conformance.harness.execution.debugging import check_debuggable
from conformance.harness.planning.logbook import Logbook
from conformance.harness.planning.settings import Settings
from conformance.harness.plugin.controller import Controller
from conformance.harness.plugin.items import Assignment, Runner


def activate(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(Runner(Assignment.model_validate_json(config.workerinput["rnn_assignment"])))
    elif not any(isinstance(plugin, Runner) for plugin in config.pluginmanager.get_plugins()):
        try:
            if config.getoption("usepdb", False):
                check_debuggable()
            logbook = Logbook(Settings.parse(**{n: config.getoption(f"rnn_{n}", None) for n in Settings.model_fields}))
        except (UsageError, HarnessError) as error:
            raise pytest.UsageError(str(error)) from error
        config.pluginmanager.register(Controller(logbook))
        config.pluginmanager.register(Runner(Assignment(plan=logbook.plan, finished=list(logbook.results.values()))))
