"""The pytest entry point of rnn-conformance.

pytest loads this module in every run on the machine. It therefore only declares the options, and imports the
suite when the command line points at it. Another project's package named `conformance` is never touched.
"""

from __future__ import annotations

import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().with_name("conformance")
_OPTIONS = {
    "--rnn-target": ("append", "T", "a built-in name, file.py:attr or module:attr; repeatable"),
    "--rnn-shim": ("append", "S", "a name, all, file.py:attr or module:attr; repeatable"),
    "--rnn-case": ("append", "GLOB", "case ids to run, or a saved case file; repeatable"),
    "--rnn-model": ("append", "FILE.py:FUNCTION", "the cases of your own model; repeatable"),
    "--rnn-profile": ("append", "P", "only the cases of this profile; repeatable"),
    "--rnn-level": ("store", "LEVEL", "smoke, standard (the default) or full"),
    "--rnn-timeout": ("store", "SECONDS", "time limit for each case"),
    "--rnn-device": ("store", "D", "the torch device for models and inputs"),
    "--rnn-seed": ("store", "N", "draw other weights and inputs than the default ones"),
    "--rnn-isolation": ("store", "MODE", "fork, or fresh for a new interpreter per case"),
    "--rnn-expectations": ("store", "PATH", "a file or folder of expectations to use in place of ours"),
    "--rnn-option": ("append", "NAME=VALUE", "an option for the back end; repeatable"),
    "--rnn-shard": ("store", "I/N", "run only the I-th of N parts of equal cost"),
    "--rnn-baseline": ("store", "FILE", "known failures to hold the run to"),
    "--rnn-update-baseline": ("store_true", None, "record this run's verdicts in the baseline"),
    "--rnn-out": ("store", "DIR", "the folder that gets report.json"),
    "--rnn-resume": ("store_true", None, "go on with the unfinished run in that folder"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("rnn-conformance")
    for flag, (action, value, words) in _OPTIONS.items():
        group.addoption(flag, action=action, help=words, **({"metavar": value} if value else {}))


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        wanted = "rnn_assignment" in config.workerinput
    else:
        wanted = not config.option.help and any(_points_at_suite(config, arg) for arg in config.args)
    if wanted:
        from conformance.harness.runner.plugin.activate import activate

        activate(config)
    elif not config.option.help and not hasattr(config, "workerinput"):
        _refuse_idle_options(config)


def _refuse_idle_options(config: pytest.Config) -> None:
    """Or a mistyped path would run other tests, and pass."""
    if given := [flag for flag in _OPTIONS if config.getoption(flag) not in (None, False)]:
        raise pytest.UsageError(f"{given[0]} was given, but no argument points at the suite. Add: --pyargs conformance")


def _points_at_suite(config: pytest.Config, argument: str) -> bool:
    name = argument.partition("::")[0]
    if config.option.pyargs and name.partition(".")[0] == "conformance":
        spec = sys.modules["conformance"].__spec__ if "conformance" in sys.modules else find_spec("conformance")
        return spec is not None and spec.origin is not None and Path(spec.origin).resolve().parent == PACKAGE
    path = (config.invocation_params.dir / name).resolve()
    return path == PACKAGE.parent or path.is_relative_to(PACKAGE)
