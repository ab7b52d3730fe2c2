"""Holding a shim to its claims: its cases without and with it, and then the rest."""

from dataclasses import dataclass

from conformance import shims
from conformance.harness.execution.jobs import Job
from conformance.harness.execution.scheduler import Pool
from conformance.harness.results.report import Result
from conformance.harness.results.verdicts import Verdict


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
