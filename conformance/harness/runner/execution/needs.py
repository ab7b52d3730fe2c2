"""Finding out which of a wrong case's features its failure needs, by smaller programs in the case's own process."""

import time
from collections.abc import Callable
from contextlib import suppress

from conformance.harness.cases.config import dtype_name
from conformance.harness.cases.recipe import Recipe
from conformance.harness.cases.shrinking import Features, Shrinker, features_by_axes, history
from conformance.harness.core.failure import Failure, Kind, Outcome
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.editions import PROGRAMS
from conformance.harness.report.report import OPERATORS, Result
from conformance.harness.report.shrunk import Shrunk, about_as_wrong
from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.execution.jobs import Job, Run
from conformance.harness.targets.registry import resolve

#: The most that the programs of one case may take.
SECONDS = 3.0
_TOO_SLOW = 1.0  # for one program. The time would then run out before it had told anything
_VALUES = (Kind.VALUES, Kind.NONFINITE)
Try = Callable[[Job], Result]


class _OutOfTime(Exception):
    pass


def is_worth_it(job: Job, result: Result, seconds: float) -> bool:
    """`seconds` are those that the case took on the CPU. The operators' nodes already differ in one attribute."""
    own = job.shrinks and isinstance(job.task, Run) and not job.model and not job.case.startswith(OPERATORS)
    quick = seconds < (SECONDS if job.case.startswith(PROGRAMS) else _TOO_SLOW)
    return own and quick and result.verdict == Verdict.WRONG


def needs_of(job: Job, result: Result, outcome: Outcome, run: Try = lambda job: execute(job)[0].result) -> Shrunk:
    deadline, seen = time.process_time() + SECONDS, {result.case: result}
    target = resolve(job.setup.reference)

    def fails(recipe: Recipe) -> bool:
        if time.process_time() > deadline:
            raise _OutOfTime
        if recipe.needs not in target.expresses or target.unsupported(dtype_name(recipe.config.dtype), recipe.needs):
            return False
        with suppress(Exception):  # nothing here may change the case's verdict
            found = run(job.but(case=PROGRAMS + recipe.label, axes={}, program=None))
            seen[found.case] = found
            last = seen.get(PROGRAMS + shrinker.smallest.label, result) if shrinker.smallest else result
            return _alike(last, found)
        return False

    own = outcome.program or (job.case.removeprefix(PROGRAMS) if job.case.startswith(PROGRAMS) else None)
    shrinker = Shrinker(features_by_axes(result.axes) | outcome.traits, fails)
    if own:
        shrinker.known_to_fail(Recipe.parse(own))
    try:
        features, complete = (shrinker.needed(), True) if shrinker.strip() else (shrinker.features, False)
    except _OutOfTime:
        features, complete = shrinker.features, False
    case = PROGRAMS + shrinker.smallest.label if shrinker.smallest else None
    smallest = seen.get(case or "", result)
    features = _with_history(features, shrinker.smallest, smallest.failure)
    return Shrunk(case=case, features=features, complete=complete, diagnosis=smallest.diagnosis)


def _alike(earlier: Result, now: Result) -> bool:
    """Less strict than `same_failure`: one bug shows in other ways in a law, under a transform, and beside a NaN."""
    one, other = earlier.failure, now.failure
    if not one or not other or now.verdict != Verdict.WRONG:
        return False
    if one.kind == Kind.ASSERTION:
        return True
    transformed = (one.tensor or "").startswith("the result of")
    same = (one.kind == other.kind or {one.kind, other.kind} <= {*_VALUES}) and (
        one.gradient == other.gradient or transformed
    )
    return same and about_as_wrong(one, other) and len({earlier.diagnosis, now.diagnosis} - {None}) < 2


def _with_history(features: Features, recipe: Recipe | None, failure: Failure | None) -> Features:
    """In the place of the script. The calls that look for a fallback are later ones too."""
    later = failure and failure.later and not (recipe and recipe.opens_plainly)
    found = history(features.get("actions", "")) or ("call" if later else None)
    rest = {name: value for name, value in features.items() if name != "actions"}
    return rest | ({"history": found} if found else {})
