"""Whether two faults in one target come out as two causes.

    python -m benchmarks.pairs FOLDER [--faults 14] [--pairs 30] [--seed 0] [--every 1] [--without FOLDER]

Faulty targets are drawn, and each runs the standard level's scored cases of at most 24 steps. With `--every N` it runs
one in N of those, and a few that are meant to catch each drawn fault. Pairs of them then run in one target, on the
cases that either fails. All run in this process. FOLDER keeps the results, and those that it has are used. No fault is
drawn that has results in the folder `--without`.

A pair counts only if each fault fails a case that the other passes, there and in the pair. A cause is unmixed if one
of the faults alone fails all its cases. A diagnosis is wrong if neither fault alone ever gets it.
"""

import argparse
import itertools
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from random import Random

import torch

from benchmarks.tables import print_head, print_row
from conformance.harness.cases.catalog import catalog
from conformance.harness.report.causes import causes_of
from conformance.harness.report.globs import matches
from conformance.harness.report.report import Report, Result
from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.execution.needs import is_worth_it, needs_of
from conformance.harness.runner.planning.plan import make_plan
from conformance.harness.runner.planning.selection import steps_of
from conformance.harness.runner.planning.settings import Settings

MOST_STEPS, MEANT = 24, 3


def failures(report: Report) -> set[str]:
    return {result.case for result in report.results if result.verdict.counts_against}


class Runs:
    def __init__(self, folder: Path, every: int, catching: Iterable[str], random: Random) -> None:
        self._folder = folder
        self._plan = make_plan(Settings.parse(target=["tests.support.mutants:honest"]))
        jobs = [job for job in self._plan.jobs if job.scored and steps_of(catalog()[job.case]) <= MOST_STEPS]
        chosen = {job.case for job in random.sample(jobs, len(jobs) // every)}
        chosen.update(*([job.case for job in jobs if matches(job.case, glob)][:MEANT] for glob in catching))
        self.jobs = [job for job in jobs if job.case in chosen]
        self._tried: dict[tuple[str, str], Result] = {}

    def report(self, name: str, reference: str, only: set[str] | None = None) -> Report:
        """The cases outside `only` pass with either fault, and are taken to pass with both."""
        if not (file := self._folder / f"{name}.json").exists():
            jobs = [job.but(target=name, reference=reference, shrinks=only is not None) for job in self.jobs]
            results = [self._result(job) if only is None or job.case in only else job.result(None) for job in jobs]
            self._plan.report.model_copy(update={"results": results, "targets": []}).write(file)
        return Report.read(file)

    def _result(self, job: Job) -> Result:
        attempt, outcome = execute(job)
        if outcome and is_worth_it(job, attempt.result, 0):
            attempt.result.shrunk = needs_of(job, attempt.result, outcome, self._once)
        return attempt.result

    def _once(self, job: Job) -> Result:
        """Many cases shrink through the same programs, whose tensors depend on their ids alone."""
        if job.key not in self._tried:
            self._tried[job.key] = execute(job)[0].result
        return self._tried[job.key]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--without", type=Path)
    for name, default in {"faults": 14, "pairs": 30, "seed": 0, "every": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    faulty, random = import_module("tests.support.mutants"), Random(arguments.seed)
    known = {file.stem for file in arguments.without.glob("*.json")} if arguments.without else set()
    drawn = {
        name: faulty.MUTANTS[name] for name in random.sample(sorted(faulty.MUTANTS.keys() - known), arguments.faults)
    }
    rows: list[tuple[int, int, int]] = []
    torch.set_num_threads(1)
    catching = [faulty.CAUGHT_BY.get(name, mutant.caught_by) for name, mutant in drawn.items()]
    runs = Runs(arguments.folder, arguments.every, catching, random)
    alone = {name: runs.report(name, mutant.reference) for name, mutant in drawn.items()}
    print_head("Faults", f"Of {len(runs.jobs)} cases, each fails", "Causes", "Mixed", "Wrong diagnoses")
    for pair in random.sample(pairs := list(itertools.combinations(alone, 2)), len(pairs)):
        one, other = (failures(alone[name]) for name in pair)
        if one - other and other - one and len(rows) < arguments.pairs:
            both = runs.report("+".join(pair), f"tests.support.mutants.pairs:{'+'.join(pair)}", one | other)
            if failures(both) - one and failures(both) - other:
                causes = [cause for cause in causes_of(both) if cause.verdict.counts_against]
                mixed = [cause for cause in causes if not (set(cause.cases) <= one or set(cause.cases) <= other)]
                right = {result.diagnosis for name in pair for result in alone[name].results}
                wrong = sum(result.diagnosis not in right for result in both.results)
                rows.append((len(causes), len(mixed), wrong))
                print_row(", ".join(pair), f"{len(one)}, {len(other)}", *rows[-1])
    clean, unmixed = sum(row[:2] == (2, 0) for row in rows), sum(not row[1] for row in rows)
    print(f"\nOf {len(rows)} pairs, {clean} have two unmixed causes, and {unmixed} no mixed one.")
    print(f"{sum(row[2] for row in rows)} diagnoses are wrong.")


if __name__ == "__main__":
    main()
