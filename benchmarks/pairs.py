"""Whether two faults in one target come out as two causes.

    python -m benchmarks.pairs FOLDER [--faults 14] [--pairs 30] [--seed 0]

Faulty targets are drawn, and each runs the standard level's scored cases of at most 24 steps. Pairs of them
then run in one target, on the cases that either fails. All run in this process, which halves the time. FOLDER keeps the
results, and those that it has are used.

A pair counts only if each fault fails a case that the other passes, there and in the pair. A cause is unmixed if one
of the faults alone fails all its cases. A diagnosis is wrong if neither fault alone ever gets it.
"""

import argparse
import itertools
from importlib import import_module
from pathlib import Path
from random import Random

import torch

from benchmarks.tables import print_head, print_row
from conformance.harness.cases.catalog import catalog
from conformance.harness.report.causes import causes_of
from conformance.harness.report.report import Report
from conformance.harness.runner.execution.execute import execute
from conformance.harness.runner.planning.plan import make_plan
from conformance.harness.runner.planning.selection import steps_of
from conformance.harness.runner.planning.settings import Settings

MOST_STEPS = 24


def failures(report: Report) -> set[str]:
    return {result.case for result in report.results if result.verdict.counts_against}


class Runs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._plan = make_plan(Settings.parse(target=["tests.support.mutants:honest"]))
        self._jobs = [job for job in self._plan.jobs if job.scored and steps_of(catalog()[job.case]) <= MOST_STEPS]

    def report(self, name: str, reference: str, only: set[str] | None = None) -> Report:
        """The cases outside `only` pass with either fault, and are taken to pass with both."""
        if not (file := self._folder / f"{name}.json").exists():
            jobs = [job.but(target=name, reference=reference) for job in self._jobs]
            results = [execute(job)[0].result if only is None or job.case in only else job.result(None) for job in jobs]
            self._plan.report.model_copy(update={"results": results, "targets": []}).write(file)
        return Report.read(file)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    for name, default in {"faults": 14, "pairs": 30, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    mutants, random = import_module("tests.support.mutants").MUTANTS, Random(arguments.seed)
    rows: list[tuple[int, int, int]] = []
    torch.set_num_threads(1)
    runs = Runs(arguments.folder)
    alone = {
        name: runs.report(name, mutants[name].reference) for name in random.sample(sorted(mutants), arguments.faults)
    }
    print_head("Faults", "Cases that each fails", "Causes", "Mixed", "Wrong diagnoses")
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
