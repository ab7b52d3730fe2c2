"""Whether shims leave any generated program worse than stock PyTorch does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

from conformance.harness.cases.cover import read_cover
from conformance.harness.cases.recipe import Recipe
from conformance.harness.cases.strategies import recipes, sample, simpler
from conformance.harness.core.needs import Tier
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.editions import DRAWN, PROGRAMS
from conformance.harness.report.expectations import Expectations
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.planning.plan import make_plan
from conformance.harness.runner.planning.selection import choose_targets, program_job, select_jobs
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.targets.scope import scope_of
from conformance.harness.workflows import stock_defaults

# The results of jobs, in order, with these shims on.
RunUnder = Callable[[Sequence[Job], list[str]], list[Result]]
_FEWER_IF_NATIVE = 5
ANY_CASE = f"{DRAWN}gru-uni-l1-f32"  # which every target takes, for a job to model others on


def is_harm(without: Result, with_shims: Result, expectations: Expectations) -> bool:
    """What was right must stay right. What was refused may go wrong only by a known fault, such as a runtime's."""
    if without.verdict == Verdict.PASS:
        return with_shims.verdict not in (Verdict.PASS, Verdict.SKIPPED)
    worse = without.verdict == Verdict.ERROR and with_shims.verdict in (Verdict.WRONG, Verdict.CRASH)
    return worse and expectations.judge(with_shims).differs


def chosen_programs(settings: Settings, frozen: int, drawn: int) -> list[Job]:
    """For each target so many of the cover and so many new ones, by the seed. Where C++ is compiled, a fifth.

    The compile targets run theirs twice: with `allow_rnn` and `fullgraph`, and on `torch.compile`'s defaults.
    """
    jobs: dict[tuple[str, str], Job] = {}
    cover = [Recipe.parse(line.label) for line in read_cover()] if frozen else []
    for place, (reference, target) in enumerate(choose_targets(settings).items()):
        (like,) = select_jobs(settings.model_copy(update={"case": [ANY_CASE]}), {reference: target})
        scope, entropy = scope_of(target), settings.seed + place
        fewer = _FEWER_IF_NATIVE if target.tier == Tier.NATIVE else 1
        own = [recipe for recipe in cover if recipe.needs in scope["route"] and recipe.steps <= scope["most_steps"]]
        own = [recipe for recipe in own if recipe.config.precision in scope["dtype"]]
        picked = Random(entropy).sample(own, min(-(-frozen // fewer), len(own)))
        picked += sample(recipes(**scope), -(-drawn // fewer), entropy) if drawn else []
        made = [] if like.unavailable else [program_job(like, recipe, settings) for recipe in picked]
        if target.name in ("compile", "inductor"):
            other = {"target": f"{target.name}-defaults", "reference": f"{stock_defaults.__name__}:{target.name}"}
            made += [job.but(**other) for job in made]
        jobs |= {job.key: job for job in made}
    return list(jobs.values())


@dataclass
class Harm:
    """A shrunk program, with the first shim under which it fails."""

    shim: str
    result: Result
    without: Verdict


@dataclass
class HarmSearch:
    """`references` turn on the shims, each after those that it needs, and `names` are theirs."""

    references: list[str]
    names: list[str]
    settings: Settings
    run_under: RunUnder

    @cached_property
    def _expectations(self) -> Expectations:
        return make_plan(self.settings.model_copy(update={"case": [ANY_CASE], "shim": self.references})).expectations

    def harmed(self, jobs: Sequence[Job]) -> list[Job]:
        """A program that passes with the shims tells nothing more, and does not run without them."""
        results = zip(jobs, self.run_under(jobs, self.references), strict=True)
        failed = [(job, result) for job, result in results if result.verdict not in (Verdict.PASS, Verdict.SKIPPED)]
        stock = self.run_under([job for job, _ in failed], [])
        pairs = zip(failed, stock, strict=True)
        return [job for (job, result), without in pairs if is_harm(without, result, self._expectations)]

    def explained(self, job: Job) -> Harm:
        while smaller := next((other for other in self._simpler(job) if self.harmed([other])), None):
            job = smaller
        (stock,) = self.run_under([job], [])
        for count in range(1, len(self.references) + 1):
            (result,) = self.run_under([job], self.references[:count])
            if is_harm(stock, result, self._expectations):
                break
        return Harm(self.names[count - 1], result, stock.verdict)

    def _simpler(self, job: Job) -> Iterator[Job]:
        recipe = Recipe.parse(job.case.removeprefix(PROGRAMS))
        return (program_job(job, plainer, self.settings) for plainer in simpler(recipe))
