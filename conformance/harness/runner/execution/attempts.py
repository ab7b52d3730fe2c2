"""From how a case ended to the attempt that its process replies with."""

import pickle
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from conformance.harness.core.failure import Mismatch, Outcome, stages
from conformance.harness.core.location import locate
from conformance.harness.runner.execution.jobs import Attempt, Job
from conformance.harness.targets.routes.forms import Handed, handovers

_NOT_THE_VENDORS = r"(torch|onnxscript|onnx_ir|conformance)(\.|$)"


def attempted(job: Job, run: Callable[[Job], tuple[float, int] | None]) -> tuple[Attempt, Outcome | None]:
    """`run` raises an `Outcome`, or on a pass returns the error and limit that came closest to each other."""
    started, stages.step, stages.later = time.perf_counter(), 0, False
    handovers.so_far = Handed()
    try:
        with _only_the_vendors_warnings(job.setup.vendor):
            error, limit = run(job) or (None, None)
    except Outcome as outcome:
        told: dict[str, object] = {"axes": outcome.axes or job.axes, "diagnosis": outcome.diagnosis}
        if isinstance(outcome, Mismatch) and (where := outcome.location or locate(outcome, job.case, job.axes)):
            told |= {"first_wrong": where.keys or None, "message": f"{outcome.failure.message}\n{where.text}"}
        result = job.result(outcome.failure, time.perf_counter() - started).model_copy(update=told)
        values = pickle.dumps(outcome.values) if isinstance(outcome, Mismatch) else None
        return Attempt(result=result, values=values).after(handovers.so_far), outcome
    result = job.result(None, time.perf_counter() - started, error=error, limit=limit)
    return Attempt(result=result).after(handovers.so_far), None


@contextmanager
def _only_the_vendors_warnings(vendor: bool) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("default" if vendor else "ignore")
        warnings.filterwarnings("ignore", module=_NOT_THE_VENDORS)
        for category in (DeprecationWarning, FutureWarning, ResourceWarning):
            warnings.simplefilter("ignore", category)
        yield
