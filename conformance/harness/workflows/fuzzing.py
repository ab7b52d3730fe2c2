"""`fuzz`: searching for a config on which a target fails, and shrinking it. Each try is isolated, so crashes shrink."""

import shlex
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from random import Random

from hypothesis import Phase, find, settings
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import Flaky, NoSuchExample

from conformance.harness.execution.isolation import Isolator
from conformance.harness.files import ensure_writable
from conformance.harness.planning.plan import Plan, make_plan
from conformance.harness.planning.settings import Settings
from conformance.harness.results.editions import DRAWN
from conformance.harness.results.report import Result
from conformance.harness.results.saved_case import SavedCase
from conformance.harness.results.terminal import plain_console
from conformance.harness.results.text import explain, printable
from conformance.harness.spec.config import Config
from conformance.harness.spec.strategies import UNHURRIED, configs


def fuzz_target(asked: Settings, minutes: float) -> bool:
    """Whether a failure was found. It is then saved in `asked.out`."""
    plan = make_plan(asked.model_copy(update={"case": [f"{DRAWN}gru-uni-l1-f32"]}))
    ensure_writable(asked.out / "case.json")
    console = plain_console(soft_wrap=True)
    console.print(printable(f"Fuzzing {plan.jobs[0].target} for {minutes:g} minutes with seed {asked.seed}"))
    with Isolator(asked.forks) as isolator, console.status("") as status, suppress(KeyboardInterrupt):
        search = Search(plan, isolator)
        search.run(60 * minutes, lambda: status.update(f"{len(search.tried)} tried"))
    console.print(f"{len(search.tried)} configurations were tried; {search.known} failed in ways already known.")
    if (found := search.smallest) is None:
        console.print("No new failure was found.")
        return False
    path = asked.out / f"{found.case.rpartition('/')[2]}-seed{asked.seed}.json"
    SavedCase(**found.model_dump(include=set(SavedCase.model_fields))).write(path)
    console.print(explain(plan.report, found))
    words = ["--target", *asked.target, *(f"--shim={shim}" for shim in asked.shim), "--case", str(path)]
    console.print(printable(f"Saved. Replay it with: rnn-conformance run {shlex.join(words)}"))
    return True


class _OutOfTime(BaseException):
    """Not an Exception, so that Hypothesis lets it through."""


class Search:
    """The plan has one job, whose case is replaced by each drawn one."""

    def __init__(self, plan: Plan, isolator: Isolator) -> None:
        self._plan, self._template, self._isolator = plan, plan.jobs[0], isolator
        self.tried: dict[str, bool] = {}
        self.known = 0
        self.smallest: Result | None = None

    def fails(self, config: Config) -> bool:
        """Whether the config fails in a way that is not already known for its type and dtype."""
        result = self._isolator.run(self._template.but(case=DRAWN + config.label))
        core = f"rnn/values/{config.core_label}"
        claimed = any(claim.covers(core, result.target) for claim in self._plan.claims)
        as_core = self._plan.expectations.judge(result.model_copy(update={"case": core}), must_pass=claimed)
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
        with tempfile.TemporaryDirectory() as storage, suppress(_OutOfTime, NoSuchExample, Flaky):
            set_hypothesis_home_dir(storage)
            try:
                find(configs(), condition, settings=endless, random=Random(self._template.seed))
            finally:
                set_hypothesis_home_dir(None)
