"""Running jobs side by side, without pytest."""

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Self

import psutil

from conformance.harness.core.errors import HarnessError, UsageError
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.isolation import Isolator
from conformance.harness.runner.execution.jobs import Job

_MOST_AUTOMATIC_WORKERS = 8  # each holds a warm PyTorch of 1 to 2 GB
_COST_OF_A_WARM_UP = 6
Finished = tuple[Job, Result | HarnessError]


def worker_count(workers: str) -> int:
    if workers.lower() == "auto":
        process = psutil.Process()
        cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
        return min(cores, _MOST_AUTOMATIC_WORKERS) if cores > 1 else 0
    if not workers.isdecimal() or len(workers) > 4:
        raise UsageError(f"-n takes a number of workers below 10000, or 'auto', not '{workers}'.")
    return int(workers)


class Backlog:
    """The jobs that wait, by the warm-up that they need. A worker stays with one, so that few do it twice."""

    def __init__(self, jobs: Sequence[Job], warmed: Collection[str | None] = ()) -> None:
        """`warmed` are the warm-ups that some worker has done already."""
        self._warmed = set(warmed)
        self._waiting: dict[str | None, list[Job]] = defaultdict(list)
        for job in sorted(jobs, key=lambda job: -job.cost)[::-1]:
            self._waiting[job.setup.warm_up].append(job)
        self._workers: Counter[str | None] = Counter()
        self._lock = threading.Lock()

    def for_one_worker(self, own: Collection[str | None] = ()) -> Iterator[Job]:
        """Slow jobs first, so that no worker is left alone with one at the end. `own` are its earlier warm-ups."""
        while group := self._choose(own):
            while job := self._take(group):
                yield job

    def _choose(self, own: Collection[str | None]) -> list[Job] | None:
        """The group with the most work left, among those that the fewest workers have taken up."""
        with self._lock:
            costs = {name: sum(job.cost for job in group) for name, group in self._waiting.items() if group}
            for name in self._warmed.difference(own):
                if costs.get(name, 0) < _COST_OF_A_WARM_UP:  # the worker that has it would be done sooner
                    costs.pop(name, None)
            if not costs:
                return None
            name = min(costs, key=lambda name: (self._workers[name], -costs[name]))
            self._workers[name] += 1
            return self._waiting[name]

    def _take(self, group: list[Job]) -> Job | None:
        with self._lock:
            return group.pop() if group else None


class Scheduler:
    """Workers that stay warm from one batch of jobs to the next."""

    def __init__(self, forks: bool, workers: int, folder: Path | None = None) -> None:
        self._isolators = [Isolator(forks, folder) for _ in range(max(workers, 1))]
        self._warm: dict[Isolator, set[str | None]] = {isolator: set() for isolator in self._isolators}
        self._threads = ThreadPoolExecutor(len(self._isolators))
        self._ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended = True
        for isolator in self._isolators:
            isolator.interrupt()
        self._threads.shutdown()
        for isolator in self._isolators:
            isolator.close()

    def stream(self, jobs: Sequence[Job]) -> Iterator[Finished]:
        """Each job as it ends, with its result or the reason that it has none. A full disk ends them all."""
        backlog = Backlog(jobs, set().union(*self._warm.values()))
        finished: SimpleQueue[tuple[Job, Result | Exception]] = SimpleQueue()

        def work(isolator: Isolator) -> None:
            for job in backlog.for_one_worker(self._warm[isolator]):
                if self._ended:
                    return
                self._warm[isolator].add(job.setup.warm_up)
                try:
                    finished.put((job, isolator.run(job)))
                except Exception as error:
                    finished.put((job, error))

        for isolator in self._isolators:
            self._threads.submit(work, isolator)
        for _ in jobs:
            job, ended = finished.get()
            if not isinstance(ended, Result | HarnessError):
                raise ended
            yield job, ended

    def run(self, jobs: Sequence[Job], on_result: Callable[[], None] = lambda: None) -> list[Result]:
        """The results, in order. Raises if a job gets none."""
        results = {}
        for job, ended in self.stream(jobs):
            if isinstance(ended, HarnessError):
                raise ended
            results[id(job)] = ended
            on_result()
        return [results[id(job)] for job in jobs]
