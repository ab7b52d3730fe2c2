"""Searching for a config on which a target fails, and shrinking it. Each try is isolated, so crashes shrink too."""

import time
from collections.abc import Callable
from contextlib import suppress
from random import Random

from hypothesis import Phase, find, settings
from hypothesis.errors import Flaky, NoSuchExample

from conformance import shims
from conformance.harness.execution.isolation import Isolator
from conformance.harness.execution.jobs import Job
from conformance.harness.results.expectations import Expectations
from conformance.harness.results.report import Result
from conformance.harness.spec.catalog import DRAWN
from conformance.harness.spec.config import Config
from conformance.harness.spec.strategies import UNHURRIED, configs


class _OutOfTime(BaseException):
    """Not an Exception, so that Hypothesis lets it through."""


class Search:
    """`template` is a job whose case is replaced by each drawn one."""

    def __init__(self, template: Job, isolator: Isolator, expectations: Expectations) -> None:
        self._template, self._isolator, self._expectations = template, isolator, expectations
        self.tried: dict[str, bool] = {}
        self.known = 0
        self.smallest: Result | None = None

    def fails(self, config: Config) -> bool:
        """Whether the config fails in a way that is not already known for its type and dtype."""
        result = self._isolator.run(self._template.model_copy(update={"case": DRAWN + config.label}))
        core = f"rnn/values/{config.core_label}"
        claimed = any(shim.covers(core, result.target) for shim in shims.resolve(*self._template.shims))
        as_core = self._expectations.judge(result.model_copy(update={"case": core}), must_pass=claimed)
        if not result.verdict.counts_against:
            return False
        if not as_core.differs:
            self.known += 1
            return False
        if self.smallest and self.smallest.verdict != result.verdict:
            return False  # shrinking must not slide from one fault into another
        self.smallest = result
        return True

    def run(self, seconds: float, on_try: Callable[[], None]) -> None:
        """Search for `seconds`. Shrinking what was found may take as long again, and at least a minute."""
        deadline = time.monotonic() + seconds

        def condition(config: Config) -> bool:
            if time.monotonic() > deadline + (max(seconds, 60) if self.smallest else 0) and self.tried:
                raise _OutOfTime
            if config.label not in self.tried:
                self.tried[config.label] = self.fails(config)
                on_try()
            return self.tried[config.label]

        endless = settings(UNHURRIED, max_examples=10**9, phases=[Phase.generate, Phase.shrink])
        with suppress(_OutOfTime, NoSuchExample, Flaky):
            find(configs(), condition, settings=endless, random=Random(self._template.seed))
