"""The fewest shims under which all of a model's cases pass on one target."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.globs import matches
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.planning.survey import ShimFacts
from conformance.harness.workflows.trying.rounds import Search

On = frozenset[str]  # shims, with all that they need


@dataclass
class Fewest:
    """`stock` and `shimmed` are the verdicts of the jobs. `hints` name the shims of the known faults among them."""

    shims: Mapping[str, ShimFacts]
    jobs: Sequence[Job]
    stock: Sequence[Verdict]
    shimmed: Sequence[Verdict]
    hints: Collection[str] = ()
    _passes: dict[tuple[On, str, str], bool] = field(default_factory=dict)

    def search(self) -> Search[list[str] | None]:
        """The names to install, which bring what they need. With any one shim less, a case fails."""
        for on, verdicts in ((On(), self.stock), (On(self.shims), self.shimmed)):
            self._passes |= {_key(on, job): v == Verdict.PASS for job, v in zip(self.jobs, verdicts, strict=True)}
        failing = [job for job in self.jobs if not self._passes[_key(On(), job)]]
        if not failing:
            return []
        for start in self._starts():
            if (yield from self._work(start, failing)):
                # Most often, the cases that passed without any shim pass with any.
                for tested in (failing, self.jobs):
                    least = yield from self._thinned(start, tested)
                    if (yield from self._work(least, self.jobs)):
                        return self._roots(least)
        return None

    def without(self, job: Job) -> "Fewest":
        """It shares what this search has found out."""
        rows = [row for row in zip(self.jobs, self.stock, self.shimmed, strict=True) if row[0] is not job]
        jobs, stock, shimmed = zip(*rows, strict=True)
        return replace(self, jobs=jobs, stock=stock, shimmed=shimmed)

    def with_mended(self, job: Job) -> "Fewest":
        """With one more job, which fails without shims and passes with all."""
        stock, shimmed = [Verdict.ERROR, *self.stock], [Verdict.PASS, *self.shimmed]
        return replace(self, jobs=[job, *self.jobs], stock=stock, shimmed=shimmed)

    def _starts(self) -> list[On]:
        """If all shims fail too, fewer can do better only where the shims made a case worse."""
        own = [name for name, shim in self.shims.items() if matches(self.jobs[0].route, *shim.targets)]
        hinted = [self._with_needs(self.hints)] if self.hints else []
        if all(verdict == Verdict.PASS for verdict in self.shimmed):
            return [*hinted, self._with_needs(own), On(self.shims)]
        if any(new.severity > old.severity for old, new in zip(self.stock, self.shimmed, strict=True)):
            return [*hinted, *sorted((self._with_needs([name]) for name in own), key=len)]
        return []

    def _thinned(self, on: On, jobs: Sequence[Job]) -> Search[On]:
        """The shim that brings the most goes first. Once one has to stay, those that have stayed often suffice."""
        kept: set[str] = set()
        while open_ones := [name for name in self._roots(on) if name not in kept]:
            name = max(open_ones, key=lambda name: len(self._with_needs([name])))
            if (yield from self._work(on - {name}, jobs)):
                on -= {name}
            else:
                kept.add(name)
                if (yield from self._work(self._with_needs(kept), jobs)):
                    return self._with_needs(kept)
        return on

    def _work(self, on: On, jobs: Sequence[Job]) -> Search[bool]:
        """One job at a time, since the first that fails settles it."""
        if not all(self._passes.get(_key(on, job), True) for job in jobs):
            return False
        for job in (job for job in jobs if _key(on, job) not in self._passes):
            (result,) = yield [job.but(shims=self._roots(on), controls=[])]
            self._passes[_key(on, job)] = result is not None and result.verdict == Verdict.PASS
            if not self._passes[_key(on, job)]:
                return False
        return True

    def _with_needs(self, names: Iterable[str]) -> On:
        return On(other for name in names for other in (name, *self._with_needs(self.shims[name].needs)))

    def _roots(self, on: On) -> list[str]:
        return sorted(on - {need for name in on for need in self.shims[name].needs})


def _key(on: On, job: Job) -> tuple[On, str, str]:
    return on, job.case, job.task.do
