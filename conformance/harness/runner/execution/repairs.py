"""A vendor's second artifact: what the shims make, where stock PyTorch's is blocked or has unrolled a layer."""

from collections.abc import Callable

from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.blocked import RunJob, unless_blocked, with_lines
from conformance.harness.runner.execution.jobs import Attempt, Job

ALL_SHIMS = ["all"]


def decide(job: Job, run: RunJob) -> Result:
    """The job's verdict. It passes only if every artifact that is not blocked does, and stock PyTorch's comes first.

    A job with no controls cannot be blocked, and gets one artifact.
    """
    first, stock = _judged(job, run)
    if not job.repair or not job.setup.controls:
        return stock
    if stock.verdict == Verdict.BLOCKED:
        second, why = _judged(_repaired(job), run)[1], "the case is blocked without them"
    elif stock.verdict == Verdict.PASS and (lacking := first.handed.lacking):
        # Another way to unroll the layer would ask nothing new of the vendor.
        attempt, second = _judged(_repaired(job), run, lambda own: bool(own.handed.native & lacking))
        if not attempt.handed.native & lacking:
            return stock
        why = "stock PyTorch unrolls the RNN. The unrolled one passes"
    else:
        return stock
    seconds = {"seconds": round(stock.seconds + second.seconds, 3)}
    if second.verdict == Verdict.PASS:
        return second.model_copy(update=seconds)
    if second.verdict.counts_against:
        return with_lines(second, f"This verdict is from the artifact that the shims made, as {why}.").model_copy(
            update=seconds
        )
    if stock.verdict == Verdict.BLOCKED:
        stock = with_lines(stock, f"With the shims it is {second.verdict}: {second.message.splitlines()[0]}")
    return stock.model_copy(update=seconds)


def deciding_job(job: Job, result: Result) -> Job:
    """The one run from which `result` came. It gets no second artifact, and nor does a job that is made from it."""
    return _repaired(job) if result.repaired and job.repair else job.but(repair=None)


def _repaired(job: Job) -> Job:
    return job.but(shims=ALL_SHIMS, task=job.repair)


def _judged(job: Job, run: RunJob, matters: Callable[[Attempt], bool] = lambda own: True) -> tuple[Attempt, Result]:
    if result := job.static_result():
        return Attempt(result=result), result
    own = run(job)
    return own, unless_blocked(job, lambda each: own if each is job else run(each)) if matters(own) else own.result
