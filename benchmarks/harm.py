"""The search of `validate` for harm, alone and at length: drawn programs with all shims, and without where they fail.

python -m benchmarks.harm [--drawn 500] [--seed 0] [-n auto] [--target REFERENCE ...]
"""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence

from benchmarks.tables import print_head, print_row
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Result
from conformance.harness.report.text import headline
from conformance.harness.runner.execution.child_call import call_in_child
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.execution.scheduler import Scheduler, worker_count
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.workflows.harm import HarmSearch, chosen_programs

TARGETS = ["compile", "export", "export-core", "onnx", "inductor"]


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--drawn", type=int, default=500, help="for each target, and a fifth of it for inductor")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-n", default="auto")
    parser.add_argument("--target", action="append")
    arguments = parser.parse_args()
    settings = Settings.parse(target=arguments.target or TARGETS, seed=arguments.seed)
    jobs = call_in_child(chosen_programs, settings, 0, arguments.drawn, seconds=settings.timeout + arguments.drawn)
    passes: Counter[str] = Counter()
    with Scheduler(settings.forks, worker_count(arguments.n)) as scheduler:

        def run_under(some: Sequence[Job], shims: list[str]) -> list[Result]:
            results = scheduler.run([job.but(shims=shims) for job in some])
            for result in results:
                passes[result.target] += bool(shims) and result.verdict == Verdict.PASS
                if result.verdict != Verdict.PASS:
                    print(f"shims {shims}: {headline(result)}: {result.message[:400]!r}", file=sys.stderr)
            return results

        inquiry, harmed = HarmSearch(["all"], ["all"], settings, run_under), []
        print_head("Target", "Programs", "Pass with shims", "Harmed")
        for target in dict.fromkeys(job.target for job in jobs):
            own = [job for job in jobs if job.target == target]
            harmed += (found := inquiry.harmed(own))
            print_row(target, len(own), passes[target], len(found))
    print(*(f"harmed: {job.case} on {job.target}" for job in harmed), sep="\n")
    return int(bool(harmed))


if __name__ == "__main__":
    sys.exit(main())
