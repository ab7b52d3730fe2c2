"""False failures of the generated programs: eager and the honest kernels over many seeds, and how near each limit was.

    python -m benchmarks.margins [--seeds 20] [--first 1] [--target REFERENCE ...] [--case GLOB] [--record FILE]

Seeds run in this process, without forks. A wide, long or crowded program costs ten times as much as another, so on each
target it takes every twentieth seed, and other ones than on the next target.
"""

import argparse
import gc
import json
import os
import sys
from collections import defaultdict
from importlib import import_module

from benchmarks.tables import print_head, print_row
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Result
from conformance.harness.report.text import headline
from conformance.harness.runner.execution.isolation import CASE_ENVIRONMENT


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=1)
    parser.add_argument("--target", action="append")
    parser.add_argument("--case", default="rnn/programs/*")
    parser.add_argument("--record", default=os.devnull, help="gets a line of JSON for each result")
    arguments = parser.parse_args()
    os.environ.update(CASE_ENVIRONMENT)

    from conformance.harness.runner.execution.execute import execute
    from conformance.harness.runner.planning.selection import choose_targets, select_jobs
    from conformance.harness.runner.planning.settings import Settings

    targets = arguments.target or ["eager", *import_module("tests.support.honest_kernels").HONEST_KERNELS]
    settings = Settings.parse(target=targets, case=[arguments.case])
    jobs = select_jobs(settings, choose_targets(settings))
    places = {case: place for place, case in enumerate(dict.fromkeys(job.case for job in jobs))}
    gc.freeze()
    results: dict[str, list[Result]] = defaultdict(list)
    with open(arguments.record, "a") as record:
        for seed in range(arguments.first, arguments.first + arguments.seeds):
            for job in jobs:
                turn = places[job.case] + targets.index(job.setup.reference) + seed
                if job.axes["size"] not in ("wide", "long", "crowded") or turn % 20 == 0:
                    result = execute(job.but(seed=seed, axes={}))[0].result
                    results[job.target].append(result)
                    print(json.dumps(result.model_dump(mode="json", exclude_defaults=True)), file=record, flush=True)
    print_head("Target", "Verdicts", "Failures", "Largest share of a limit")
    failures = [result for found in results.values() for result in found if result.verdict != Verdict.PASS]
    for name, found in results.items():
        shares = [result.error / result.limit for result in found if result.error is not None and result.limit]
        print_row(name, len(found), sum(result.target == name for result in failures), max(shares))
    print(*(f"seed {result.seed}: {headline(result)}: {result.message}" for result in failures), sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
