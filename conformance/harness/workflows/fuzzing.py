"""`fuzz`: finding a program on which a target fails, and shrinking it. Each try is isolated, so crashes shrink."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from random import Random

from hypothesis import Phase, find, settings
from hypothesis.errors import NoSuchExample

from conformance.harness.cases.recipe import Recipe
from conformance.harness.cases.shrinking import Shrinker
from conformance.harness.cases.strategies import UNHURRIED, recipes, unrecorded
from conformance.harness.core.errors import Unavailable
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Result
from conformance.harness.report.saved_case import SavedCase
from conformance.harness.report.terminal import plain_console
from conformance.harness.report.text import explain, printable
from conformance.harness.runner.execution.isolation import Isolator
from conformance.harness.runner.planning.plan import Plan, make_plan
from conformance.harness.runner.planning.selection import program_job
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.files import ensure_writable
from conformance.harness.targets.scope import Scope
from conformance.harness.workflows.harm import ANY_CASE, is_harm
from conformance.harness.workflows.shrinking import STOPPED_EARLY, OutOfTime, fails_alike, is_within, scope_for

_SHRINKING_SECONDS = 300


def fuzz_target(asked: Settings, minutes: float) -> bool:
    """Whether a failure was found. It is then saved in `asked.out`."""
    plan = make_plan(asked.model_copy(update={"case": [ANY_CASE]}))
    ensure_writable(asked.out / "case.json")
    scope = scope_for(asked)
    console = plain_console(soft_wrap=True)
    console.print(printable(f"Fuzzing {plan.jobs[0].target} for {minutes:g} minutes with seed {asked.seed}"))
    with Isolator(asked.forks) as isolator, console.status("") as status, suppress(KeyboardInterrupt):
        search = Fuzzer(plan, isolator, scope)
        search.run(60 * minutes, lambda: status.update(f"{len(search.tried)} tried"))
    tried, unjudged = len(search.tried), search.verdicts[Verdict.BLOCKED] + search.verdicts[Verdict.SKIPPED]
    remark = f"; {unjudged} were blocked or skipped" if unjudged else ""
    console.print(f"{tried} programs were tried; {search.known} failed in ways already known{remark}.")
    if (found := search.smallest) is None:
        if unjudged and unjudged == tried:
            raise Unavailable("Every program was blocked or skipped, so the search shows nothing about the target.")
        console.print("No new failure was found.")
        return False
    path = asked.out / f"{found.case.rpartition('/')[2]}-seed{asked.seed}.json"
    SavedCase(**found.model_dump(include=set(SavedCase.model_fields))).write(path)
    console.print(explain(plan.report, found))
    if not search.shrunk:
        console.print(f"{STOPPED_EARLY} `repro` goes on from the saved case.")
    if search.without_shims:
        console.print(f"The shims do harm: without them the verdict is {search.without_shims}.")
    command = plan.report.rerun_command(found.model_copy(update={"case": str(path), "seed": 0}))
    console.print(printable(f"Saved. Replay it with: {command}"))
    return True


class _Found(BaseException):
    """Not an Exception, so that Hypothesis lets it through."""


class Fuzzer:
    """The plan has one job, whose case is replaced by each drawn one."""

    def __init__(self, plan: Plan, isolator: Isolator, scope: Scope) -> None:
        self._scope = scope
        self._plan, self._template, self._isolator = plan, plan.jobs[0].but(shrinks=False), isolator
        self.tried: dict[str, bool] = {}
        self.verdicts: Counter[Verdict] = Counter()
        self.known = 0
        self.smallest: Result | None = None
        self.shrunk = False  # whether no smaller program fails alike
        self.without_shims: Verdict | None = None  # of the smallest, if that is the shims' doing

    def fails(self, recipe: Recipe) -> bool:
        """Whether the program fails only with the shims, or in a way that no expectation explains."""
        job = program_job(self._template, recipe, self._plan.settings)
        result = self._isolator.run(job)
        self.verdicts[result.verdict] += 1
        if result.verdict in (Verdict.PASS, Verdict.SKIPPED):
            return False
        stock = self._isolator.run(job.but(shims=[])) if job.setup.shims else result
        harm = stock.verdict if is_harm(stock, result, self._plan.expectations) else None
        if not harm and not self._plan.expectations.judge(result).differs:
            self.known += result.verdict.counts_against
            return False
        if not harm and not result.verdict.counts_against:
            return False
        if self.smallest and (self.without_shims != harm or not fails_alike(self.smallest, result)):
            return False
        self.smallest, self.without_shims = result, harm
        return True

    def run(self, seconds: float, on_try: Callable[[], None]) -> None:
        """Search for `seconds`. Shrinking what was found may take as long again, and at least five minutes."""
        deadline = time.monotonic() + seconds

        def condition(recipe: Recipe) -> bool:
            if time.monotonic() > deadline and self.tried:
                raise OutOfTime
            if recipe.label not in self.tried and is_within(recipe, self._scope):
                self.tried[recipe.label] = self.fails(recipe)
                on_try()
            if self.tried.get(recipe.label) and not shrinker.smallest:
                shrinker.known_to_fail(recipe)
                raise _Found
            return self.tried.get(recipe.label, False)

        shrinker = Shrinker({}, condition)
        endless = settings(UNHURRIED, max_examples=10**9, phases=[Phase.generate])
        with unrecorded(), suppress(_Found, OutOfTime, NoSuchExample):
            find(recipes(**self._scope), condition, settings=endless, random=Random(self._template.seed))
        if shrinker.smallest:
            deadline = time.monotonic() + max(seconds, _SHRINKING_SECONDS)
            with suppress(OutOfTime):
                shrinker.strip()
                shrinker.minimize()
                self.shrunk = True
