"""Shrinking a failing case as far as it goes, for `repro` and `fuzz`. Each try is isolated, so crashes shrink too."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from conformance.harness.cases.catalog import catalog
from conformance.harness.cases.recipe import Recipe
from conformance.harness.cases.shrinking import Shrinker, features_by_axes, features_of
from conformance.harness.core.failure import same_failure
from conformance.harness.report.editions import PROGRAMS
from conformance.harness.report.report import OPERATORS, Result
from conformance.harness.report.shrunk import about_as_wrong
from conformance.harness.runner.execution.child_call import call_in_child
from conformance.harness.runner.execution.isolation import Isolator
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.planning.selection import choose_targets, program_job
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.targets.scope import Scope, scope_of

STOPPED_EARLY = "Shrinking stopped early, so a smaller case may fail too."


class OutOfTime(BaseException):
    """Not an Exception, so that Hypothesis lets it through."""


def scope_for(asked: Settings) -> Scope:
    return call_in_child(_what_it_takes, asked, seconds=asked.timeout)


def _what_it_takes(asked: Settings) -> Scope:
    return scope_of(*choose_targets(asked).values())


def is_within(recipe: Recipe, scope: Scope) -> bool:
    return recipe.needs in scope["route"] and recipe.config.precision in scope["dtype"]


def fails_alike(earlier: Result, now: Result) -> bool:
    """Shrinking must not slide from one fault into another."""
    one, other = earlier.failure, now.failure
    if not one or not other or earlier.verdict != now.verdict or len({earlier.diagnosis, now.diagnosis} - {None}) > 1:
        return False
    return same_failure(one, other) and about_as_wrong(one, other)


@dataclass
class Smallest:
    """The smallest job so far that fails as the first one did, with its result."""

    job: Job
    result: Result
    isolator: Isolator
    settings: Settings
    tries: int = 0

    def search(self, seconds: float) -> str:
        """What came of it, in a sentence or two."""
        first, deadline = self.job.case, time.monotonic() + seconds

        def fails(job: Job) -> bool:
            if time.monotonic() > deadline:
                raise OutOfTime
            self.tries += 1
            if alike := fails_alike(self.result, result := self.isolator.run(job.but(shrinks=False))):
                self.job, self.result = job, result
            return alike

        ending = ""
        try:
            if first.startswith(OPERATORS):
                self._among_nodes(fails)
            elif not self._among_programs(fails):
                return "The case was not shrunk: no generated program fails in the same way."
        except OutOfTime:
            ending = f"{STOPPED_EARLY} Give it more than {seconds / 60:g} with --minutes."
        except KeyboardInterrupt:
            ending = STOPPED_EARLY
        if self.job.case == first:
            return ending or f"No smaller case fails in the same way; {self.tries} were tried."
        return f"Shrank {first} to {self.job.case} in {self.tries} tries. {ending}".strip()

    def _among_nodes(self, fails: Callable[[Job], bool]) -> None:
        """A node's label has a word for each difference from a plain node."""

        def words(case: str) -> set[str]:
            return set(case.removeprefix(OPERATORS).split("-")) - {"forward"}

        job, own = self.job, words(self.job.case)
        plainer = [case for case in catalog().values() if case.id.startswith(OPERATORS) and words(case.id) < own]
        for case in sorted(plainer, key=lambda case: len(words(case.id))):
            if fails(job.but(case=case.id, axes=case.axes, scored=case.scored)):
                return

    def _among_programs(self, fails: Callable[[Job], bool]) -> bool:
        job, result, scope = self.job, self.result, scope_for(self.settings)
        later = {"actions": "slsl"} if result.failure and result.failure.later else {}
        shrinker = Shrinker(
            later | features_by_axes(result.axes),
            lambda recipe: is_within(recipe, scope) and fails(program_job(job, recipe, self.settings)),
        )
        if job.case.startswith(PROGRAMS):
            shrinker.known_to_fail(Recipe.parse(job.case.removeprefix(PROGRAMS)))
        elif result.shrunk and result.shrunk.case:
            shrinker.features = features_of(Recipe.parse(result.shrunk.case.removeprefix(PROGRAMS)))
        if found := shrinker.strip():
            shrinker.minimize()
        return found
