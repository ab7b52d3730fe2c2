"""`fuzz`: finding a program on which a target fails, and shrinking it. Each try is isolated, so crashes shrink."""

import shlex
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from random import Random

from hypothesis import Phase, find, settings
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import Flaky, NoSuchExample
from hypothesis.strategies import SearchStrategy

from conformance.harness.execution.apart import apart
from conformance.harness.execution.isolation import Isolator
from conformance.harness.files import ensure_writable
from conformance.harness.planning.plan import Plan, make_plan
from conformance.harness.planning.selection import choose_targets
from conformance.harness.planning.settings import Settings
from conformance.harness.results.editions import DRAWN, PROGRAMS
from conformance.harness.results.report import Result
from conformance.harness.results.saved_case import SavedCase
from conformance.harness.results.terminal import plain_console
from conformance.harness.results.text import explain, printable
from conformance.harness.spec.case import Need
from conformance.harness.spec.config import DTYPES
from conformance.harness.spec.frozen import program_case
from conformance.harness.spec.grammar import AXES, Recipe
from conformance.harness.spec.listing import listing
from conformance.harness.spec.strategies import UNHURRIED, recipes
from conformance.harness.targets.declarations import Declarations
from conformance.harness.targets.expressing import expressed_by


def fuzz_target(asked: Settings, minutes: float) -> bool:
    """Whether a failure was found. It is then saved in `asked.out`."""
    plan = make_plan(asked.model_copy(update={"case": [f"{DRAWN}gru-uni-l1-f32"]}))
    ensure_writable(asked.out / "case.json")
    route, dtypes = apart(_what_it_takes, asked, seconds=asked.timeout)
    console = plain_console(soft_wrap=True)
    console.print(printable(f"Fuzzing {plan.jobs[0].target} for {minutes:g} minutes with seed {asked.seed}"))
    with Isolator(asked.forks) as isolator, console.status("") as status, suppress(KeyboardInterrupt):
        search = Search(plan, isolator, recipes(Need(route), dtype=dtypes))
        search.run(60 * minutes, lambda: status.update(f"{len(search.tried)} tried"))
    console.print(f"{len(search.tried)} programs were tried; {search.known} failed in ways already known.")
    if (found := search.smallest) is None:
        console.print("No new failure was found.")
        return False
    path = asked.out / f"{found.case.rpartition('/')[2]}-seed{asked.seed}.json"
    SavedCase(**found.model_dump(include=set(SavedCase.model_fields))).write(path)
    console.print(explain(plan.report, found))
    words = ["--target", *asked.target, *(f"--shim={shim}" for shim in asked.shim), "--case", str(path)]
    console.print(printable(f"Saved. Replay it with: rnn-conformance run {shlex.join(words)}"))
    return True


def _what_it_takes(asked: Settings) -> tuple[int, list[str]]:
    """What the target can express, less what it has declared that it lacks; and its dtypes."""
    (target,) = choose_targets(asked).values()
    lacks = (Need.GRADIENTS | Need.TRAINING).value * (not target.training) | Need.DYNAMIC.value * (
        not target.dynamic_shapes
    )
    declared = Declarations.of(target).dtypes or DTYPES.values()
    return (expressed_by(target) | Need.PYTHON).value & ~lacks, [
        name for name in AXES["dtype"] if DTYPES[name] in declared
    ]


class _OutOfTime(BaseException):
    """Not an Exception, so that Hypothesis lets it through."""


class Search:
    """The plan has one job, whose case is replaced by each drawn one."""

    def __init__(self, plan: Plan, isolator: Isolator, drawn: SearchStrategy[Recipe]) -> None:
        self._recipes = drawn
        self._plan, self._template, self._isolator = plan, plan.jobs[0], isolator
        self.tried: dict[str, bool] = {}
        self.known = 0
        self.smallest: Result | None = None

    def fails(self, recipe: Recipe) -> bool:
        """Whether the program fails in a way that no expectation explains."""
        case = program_case(recipe.label)
        name = DRAWN + recipe.config.label if recipe.is_plain else PROGRAMS + recipe.label
        job = self._template.but(case=name, axes=case.axes, program=listing(recipe))
        job = job.but(timeout=self._plan.settings.time_limit(recipe.steps))
        result = self._isolator.run(job)
        if not result.verdict.counts_against:
            return False
        if self._plan.expectations.explains(result.model_copy(update={"case": PROGRAMS + recipe.label})):
            self.known += 1
            return False
        if self.smallest and self.smallest.verdict != result.verdict:
            return False  # shrinking must not slide from one fault into another
        self.smallest = result
        return True

    def run(self, seconds: float, on_try: Callable[[], None]) -> None:
        """Search for `seconds`. Shrinking what was found may take as long again, and at least a minute."""
        deadline = time.monotonic() + seconds

        def condition(recipe: Recipe) -> bool:
            if time.monotonic() > deadline + (max(seconds, 60) if self.smallest else 0) and self.tried:
                raise _OutOfTime
            if recipe.label not in self.tried:
                self.tried[recipe.label] = self.fails(recipe)
                on_try()
            return self.tried[recipe.label]

        endless = settings(UNHURRIED, max_examples=10**9, phases=[Phase.generate, Phase.shrink])
        with tempfile.TemporaryDirectory() as storage, suppress(_OutOfTime, NoSuchExample, Flaky):
            set_hypothesis_home_dir(storage)
            try:
                find(self._recipes, condition, settings=endless, random=Random(self._template.seed))
            finally:
                set_hypothesis_home_dir(None)
