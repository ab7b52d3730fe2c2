"""The limit of a declared float16 accumulator, between an honest kernel and faults: python -m benchmarks.accumulator

The kernel and each fault take the wide programs, whose results' limits grow most. The kernel then takes all of float16.
"""

import argparse
import os
from collections.abc import Iterator
from importlib import import_module

from benchmarks.tables import print_head, print_row
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.isolation import CASE_ENVIRONMENT

KERNEL = "tests.support.honest_kernels:float16_sums"
WIDE = "rnn/*-f16-*wide-*"


def results_of(reference: str, accumulator: str, case: str = WIDE, seed: int = 0) -> Iterator[Result]:
    from conformance.harness.runner.execution.execute import execute
    from conformance.harness.runner.planning.selection import choose_targets, select_jobs
    from conformance.harness.runner.planning.settings import Settings

    settings = Settings.parse(target=[reference], case=[case], seed=seed)
    targets = choose_targets(settings)
    targets[reference].declare(accumulator=accumulator)
    return (execute(job)[0].result for job in select_jobs(settings, targets) if job.axes.get("dtype") == "f16")


def is_caught(reference: str, accumulator: str) -> bool:
    return any(result.verdict == Verdict.WRONG for result in results_of(reference, accumulator))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=4)
    seeds = list(range(parser.parse_args().seeds))
    os.environ.update(CASE_ENVIRONMENT)
    print_head("Declared", "Cases", "Seeds", "Verdicts", "Failures", "Largest share of a limit", "In")
    for accumulator, glob, own in [("f32", WIDE, [0]), ("f16", WIDE, seeds), ("f16", "rnn/*", [0])]:
        results = [result for seed in own for result in results_of(KERNEL, accumulator, glob, seed)]
        share, case = max(((result.error or 0) / (result.limit or 1), result.case) for result in results)
        failures = sum(result.verdict != Verdict.PASS for result in results)
        print_row(accumulator, glob, len(own), len(results), failures, share, case)
    mutants = {
        name: each.reference for name, each in import_module("tests.support.mutants").MUTANTS.items() if each.structural
    }
    caught = [name for name, reference in mutants.items() if is_caught(reference, "f32")]
    lost = [name for name in caught if not is_caught(mutants[name], "f16")]
    print(f"\nThe wide programs catch {len(caught)} of {len(mutants)} faults. The declaration hides: {lost}")


if __name__ == "__main__":
    main()
