"""Holding a shim to its claims: its cases without and with it, and then the rest."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

from conformance import shims
from conformance.harness.plugin.isolation import Isolator
from conformance.harness.plugin.jobs import Job
from conformance.harness.results.report import Result
from conformance.harness.results.verdicts import Verdict


class Pool:
    """Runs jobs on several supervisors, each job once."""

    def __init__(self, forks: bool, workers: int, on_result: Callable[[], None]) -> None:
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


@dataclass
class Finding:
    """What one shim did. The results in the lists are those with the shim on."""

    claimed: int
    others: int
    fixed: list[Result]
    unfixed: list[Result]
    broken: list[Result]

    @property
    def holds(self) -> bool:
        return not self.unfixed and not self.broken

    @property
    def summary(self) -> str:
        faults = [f"does not fix {len(self.unfixed)}"] * bool(self.unfixed)
        faults += [f"breaks these {len(self.broken)}"] * bool(self.broken)
        if faults:
            return " and ".join(faults)
        if not self.claimed:
            return "none of its cases can be tested here"
        return f"fixes {len(self.fixed)}" if self.fixed else "no longer needed on this torch"


def validate_shim(pool: Pool, shim: shims.Shim, references: list[str], claimed: list[Job], rest: list[Job]) -> Finding:
    """`references` turn on the shims that it needs, and last the shim itself. Without it, those still stay on."""
    jobs = claimed + [job for job in rest if not shim.covers(job.case, job.target)]
    after = pool.run(jobs, references)
    # A case that is not claimed and passes tells nothing more.
    pairs = [
        (job, result)
        for index, (job, result) in enumerate(zip(jobs, after, strict=True))
        if result.verdict != Verdict.SKIPPED and (index < len(claimed) or result.verdict != Verdict.PASS)
    ]
    finding = Finding(0, len(jobs) - len(claimed), [], [], [])
    for (job, result), before in zip(pairs, pool.run([job for job, _ in pairs], references[:-1]), strict=True):
        was, now, promised = before.verdict == Verdict.PASS, result.verdict == Verdict.PASS, job in claimed
        finding.claimed += promised
        if was and not now:
            finding.broken.append(result)
        elif promised and not was:
            (finding.fixed if now else finding.unfixed).append(result)
    return finding
