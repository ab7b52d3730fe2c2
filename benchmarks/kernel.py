"""An honest kernel's time beside eager's, on the same cases in the real runner.

python -m benchmarks.kernel [EVERY], to run one in so many of the kernel's standard cases. Times are CPU seconds.
"""

import sys
from collections import Counter

import psutil

from benchmarks.tables import print_head, print_row
from conformance.harness.runner.execution.isolation import Isolator
from conformance.harness.runner.planning.plan import make_plan
from conformance.harness.runner.planning.settings import Settings

KERNEL = "examples/numpy_kernel.py:target"


def on_cpu() -> float:
    """Of the supervisor, its warm forks and the cases that they have waited for."""
    return sum(sum(process.cpu_times()[:4]) for process in psutil.Process().children(recursive=True))


def main(every: str = "1") -> None:
    jobs = {job.key: job for job in make_plan(Settings.parse(target=["eager", KERNEL])).jobs}
    cases = [case for case, target in jobs if target != "eager"][:: int(every)]
    seconds, passes = {"eager": 0.0, "numpy": 0.0}, Counter[str]()
    with Isolator(forks=True) as isolator:
        for target in seconds:  # which warms its fork
            isolator.run(jobs[cases[0], target])
        for job in (jobs[case, target] for case in cases for target in seconds):
            before = on_cpu()
            passes[job.target] += isolator.run(job).verdict == "pass"
            seconds[job.target] += on_cpu() - before
    print_head("Target", f"Passes of {len(cases)}", "Seconds", "Ratio")
    for target, own in seconds.items():
        print_row(target, passes[target], own, own / seconds["eager"])


if __name__ == "__main__":
    main(*sys.argv[1:])
