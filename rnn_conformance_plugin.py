"""The pytest entry point of rnn-conformance.

pytest loads this module in every run on the machine. It therefore only declares the options, and imports the
suite when the command line points at it. Another project's package named `conformance` is never touched.
"""

from __future__ import annotations

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

PACKAGE = Path(__file__).resolve().with_name("conformance")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("rnn-conformance").addoption
    add("--rnn-target", action="append", metavar="T", help="a built-in name, file.py:attr or module:attr; repeatable")
    add("--rnn-shim", action="append", metavar="S", help="a name, all, file.py:attr or module:attr; repeatable")
    add("--rnn-case", action="append", metavar="GLOB", help="case ids to run, or a saved case file; repeatable")
    add("--rnn-level", metavar="LEVEL", help="smoke, standard (the default) or full")
    add("--rnn-timeout", metavar="SECONDS", help="time limit for each case")
    add("--rnn-device", metavar="D", help="the torch device for models and inputs")
    add("--rnn-seed", metavar="N", help="draw other weights and inputs than the default ones")
    add("--rnn-isolation", metavar="MODE", help="fork, or fresh for a new interpreter per case")
    add("--rnn-expectations", metavar="PATH", help="a file or folder of expectations to use in place of ours")
    add("--rnn-option", action="append", metavar="NAME=VALUE", help="an option for the back end; repeatable")
    add("--rnn-shard", metavar="I/N", help="run only the I-th of N parts of equal cost")
    add("--rnn-baseline", metavar="FILE", help="known failures to hold the run to")
    add("--rnn-update-baseline", action="store_true", help="record this run's verdicts in the baseline")
    add("--rnn-out", metavar="DIR", help="the folder that gets report.json")


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        wanted = "rnn_plan" in config.workerinput
    else:
        wanted = not config.option.help and any(_points_at_suite(config, arg) for arg in config.args)
    if wanted:
        from conformance.harness.plugin.activate import activate

        activate(config)


def _points_at_suite(config: pytest.Config, argument: str) -> bool:
    name = argument.partition("::")[0]
    if config.option.pyargs and name.partition(".")[0] == "conformance":
        spec = sys.modules["conformance"].__spec__ if "conformance" in sys.modules else find_spec("conformance")
        return spec is not None and spec.origin is not None and Path(spec.origin).resolve().parent == PACKAGE
    path = (config.invocation_params.dir / name).resolve()
    return path == PACKAGE.parent or path.is_relative_to(PACKAGE)
