"""The limit of a declared int8 precision, between honest 8-bit kernels and structural faults: python -m benchmarks.int8

The kernels take the profile float32-inference, but for its large programs. Each fault takes the smoke level.
Four faults stay within the limit: weights rounded to TF32, float64 computed in float32, a stray value in place of an
absent bias, and a result that is mixed with the last call's.
"""

import os
import statistics
from importlib import import_module

from benchmarks.tables import print_head, print_row
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.isolation import CASE_ENVIRONMENT


def results_of(reference: str, **selection: object) -> list[Result]:
    from conformance.harness.runner.execution.execute import execute
    from conformance.harness.runner.planning.selection import choose_targets, select_jobs
    from conformance.harness.runner.planning.settings import Settings

    settings = Settings.parse(target=[reference], **selection)
    targets = choose_targets(settings)
    targets[reference].declare(precision="int8")
    jobs = [job for job in select_jobs(settings, targets) if job.axes.get("size") not in ("wide", "long", "crowded")]
    return [execute(job)[0].result for job in jobs]


def main() -> None:
    os.environ.update(CASE_ENVIRONMENT)
    print_head("Kernel", "Cases", "Failures", "Median error, eps", "99th percentile", "Largest")
    for reference in import_module("tests.support.honest_kernels").INT8_KERNELS:
        results = results_of(reference, profile=["float32-inference"])
        errors = sorted(result.error or 0 for result in results)
        failed = [result for result in results if result.verdict != Verdict.PASS]
        figures = statistics.median(errors), errors[len(errors) * 99 // 100], errors[-1]
        print_row(results[0].target, len(results), len(failed), *figures)
        print(*(f"{result.case}: {result.message.splitlines()[0]}" for result in failed), sep="\n")
    mutants = {name: each for name, each in import_module("tests.support.mutants").MUTANTS.items() if each.structural}
    for name, mutant in mutants.items():
        wrong = [result for result in results_of(mutant.reference, level="smoke") if result.verdict == Verdict.WRONG]
        print(name, f"{max(result.error or float('inf') for result in wrong):.3g} eps" if wrong else "escapes")


if __name__ == "__main__":
    main()
