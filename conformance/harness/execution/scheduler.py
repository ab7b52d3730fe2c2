"""Running jobs side by side without pytest."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import psutil

from conformance.harness.errors import UsageError
from conformance.harness.execution.isolation import Isolator
from conformance.harness.execution.jobs import Job
from conformance.harness.results.report import Result

_MOST_AUTOMATIC_WORKERS = 8  # each holds a warm PyTorch of about 1 GB


def worker_count(workers: str) -> int:
    if workers.lower() == "auto":
        process = psutil.Process()
        cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
        return min(cores, _MOST_AUTOMATIC_WORKERS) if cores > 1 else 0
    if not workers.isdecimal():
        raise UsageError(f"-n takes a number of workers or 'auto', not '{workers}'.")
    return int(workers)


class Pool:
    """Runs jobs on several supervisors, each job once."""

    def __init__(self, forks: bool, workers: int, on_result: Callable[[], None] = lambda: None) -> None:
        self._forks, self._on_result = forks, on_result
        self._threads, self._local = ThreadPoolExecutor(max(workers, 1)), threading.local()
        self._isolators: list[Isolator] = []
        self._done: dict[str, Result] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for isolator in self._isolators:
            isolator.interrupt()
        self._threads.shutdown()
        for isolator in self._isolators:
            isolator.close()

    def _run(self, job: Job) -> Result:
        if not hasattr(self._local, "isolator"):
            self._local.isolator = Isolator(self._forks)
            self._isolators.append(self._local.isolator)
        if (key := job.model_dump_json()) not in self._done:
            self._done[key] = self._local.isolator.run(job)
        self._on_result()
        return self._done[key]

    def run(self, jobs: Sequence[Job], references: list[str]) -> list[Result]:
        """The results, in order, with these shims on."""
        futures = {
            index: self._threads.submit(self._run, job.model_copy(update={"shims": references}))
            for index, job in sorted(enumerate(jobs), key=lambda item: -item[1].cost)
        }
        return [futures[index].result() for index in range(len(jobs))]
