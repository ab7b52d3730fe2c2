"""False failures: the standard level on eager, export and compile, over other seeds than the default one.

A seed changes weights and inputs, not the graph. So each case's seeds share one child process, where the graph of
the first seed is given each later seed's weights. Cases that are known to fail are left out, and so are the guards on
compile, which count compilations. Any failure is run again in isolation before it is reported.

    python -m benchmarks.seeds [--seeds 20] [--target eager ...]
"""

import argparse
import functools
import multiprocessing
import os
import sys
from collections import Counter
from typing import Any
from unittest import mock

from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.text import headline
from conformance.harness.runner.execution.isolation import CASE_ENVIRONMENT, Isolator
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.planning.settings import Settings


def suspects(job: Job, seeds: int) -> list[Job]:
    from conformance.harness.runner.execution.execute import execute
    from conformance.harness.targets.routes.compile import CompileTarget
    from conformance.harness.targets.routes.export import Export

    export = Export.build_dynamic
    programs: dict[str, Any] = {}

    def export_once(target: Export, model: Any, inputs: Any, dims: Any, exported: Any) -> Any:
        key = repr((model, [tensor.shape for tensor in inputs], dims))
        if key in programs:
            programs[key].module.load_state_dict(model.state_dict(), strict=False)
        else:
            programs[key] = export(target, model, inputs, dims)
        return programs[key]

    with (
        mock.patch.object(CompileTarget, "recorder", functools.cache(CompileTarget.recorder)),
        mock.patch.object(Export, "build_dynamic", export_once),
    ):
        jobs = [job.model_copy(update={"seed": seed}) for seed in range(1, seeds + 1)]
        return [job for job in jobs if execute(job)[0].result.verdict.counts_against]


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--target", action="append")
    parser.add_argument("--case", action="append")
    arguments = parser.parse_args()
    os.environ.update(CASE_ENVIRONMENT)

    from conformance.harness.runner.execution.warming import lineage, warm_up
    from conformance.harness.runner.planning.plan import make_plan

    plan = make_plan(Settings.parse(target=arguments.target or ["eager", "export", "compile"], case=arguments.case))
    jobs = [
        job
        for job in plan.jobs
        if not plan.expectations.lookup(*job.key, job.axes)
        and not job.case.startswith(("meta/kernels/", "rnn/properties/", "rnn/programs/"))
        and not (job.target == "compile" and job.case.startswith("guards/"))
    ]
    for name in dict.fromkeys(name for job in jobs for name in lineage(job)):
        warm_up(name)
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        found = pool.map(functools.partial(suspects, seeds=arguments.seeds), jobs, chunksize=1)
    with Isolator(forks=True) as isolator:
        results = [isolator.run(job) for group in found for job in group]
    failures = [result for result in results if result.verdict != Verdict.PASS]
    for result in failures:
        print(f"seed {result.seed}: {headline(result)}: {result.message}")
    for target, count in Counter(job.target for job in jobs).items():
        failed = sum(result.target == target for result in failures)
        print(f"{target}: {failed} failures in {count} cases x {arguments.seeds} seeds")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
