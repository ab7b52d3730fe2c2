"""Turning a pytest run that points at the suite into a conformance run."""

import gc

import pytest
from rich.console import Console

from conformance.harness.errors import UsageError
from conformance.harness.planning.settings import Settings
from conformance.harness.plugin.items import Plan, Runner

CONTROLLER = "rnn-conformance-controller"
# The `run` command puts its console here, to show the run in place of pytest.
CONSOLE = pytest.StashKey[Console]()


def activate(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        plan = Plan.model_validate_json(config.workerinput["rnn_plan"])
    else:
        collecting = gc.isenabled()
        gc.disable()  # importing torch makes a great many objects, and next to no garbage
        try:
            plan = _control(config)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from error
        finally:
            if collecting:
                gc.enable()
    config.pluginmanager.register(Runner(plan), "rnn-conformance-runner")


def _control(config: pytest.Config) -> Plan:
    settings = Settings.parse(**{name: config.getoption(f"rnn_{name}") for name in Settings.model_fields})

    from conformance.harness.planning.run import Run
    from conformance.harness.plugin.controller import Controller

    run = Run(settings)
    plan = Plan(
        jobs=run.jobs,
        forks=settings.forks,
        expectations=run.expectations,
        baseline=run.baseline,
        recording=settings.update_baseline,
        report=run.report,
    )
    config.pluginmanager.register(Controller(run, plan, config.stash.get(CONSOLE, None)), CONTROLLER)
    if getattr(config.option, "maxschedchunk", 0) is None:
        config.option.maxschedchunk = 1  # or xdist would hand all the slowest cases to its first worker
    return plan
