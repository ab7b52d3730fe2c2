"""From how a case ended to the attempt that its process replies with."""

import io
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from conformance.harness.core.failure import Mismatch, Outcome, stages
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.runner.execution.jobs import Attempt, Job, WrongValues

_NOT_THE_VENDORS = r"(torch|onnxscript|onnx_ir|conformance)(\.|$)"


def attempted(job: Job, run: Callable[[Job], tuple[float, int] | None]) -> tuple[Attempt, Outcome | None]:
    """`run` raises an `Outcome`, or on a pass returns the error and limit that came closest to each other."""
    started, stages.step = time.perf_counter(), 0
    try:
        with _only_the_vendors_warnings(job.vendor):
            error, limit = run(job) or (None, None)
    except Outcome as outcome:
        mismatch = outcome if isinstance(outcome, Mismatch) else None
        measured = {"error": mismatch.error, "limit": mismatch.tolerance.limit} if mismatch else {}
        result = job.result(outcome.verdict, outcome.stage, outcome.message, time.perf_counter() - started, **measured)
        result.axes, result.diagnosis = outcome.axes or result.axes, outcome.diagnosis
        return Attempt(result=result, step=stages.step, values=_wrong_values(mismatch) if mismatch else None), outcome
    result = job.result(Verdict.PASS, Stage.COMPARE, "", time.perf_counter() - started, error=error, limit=limit)
    return Attempt(result=result), None


@contextmanager
def _only_the_vendors_warnings(vendor: bool) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("default" if vendor else "ignore")
        warnings.filterwarnings("ignore", module=_NOT_THE_VENDORS)
        for category in (DeprecationWarning, FutureWarning, ResourceWarning):
            warnings.simplefilter("ignore", category)
        yield


def _wrong_values(mismatch: Mismatch) -> WrongValues:
    arrays = []
    for array in mismatch.found:
        np.save(file := io.BytesIO(), array.values)
        arrays.append((array.dtype, file.getvalue()))
    growths = {place: array.growth for place, array in enumerate(mismatch.found)}
    scales, tolerance = [list(array.own_scales) for array in mismatch.found], mismatch.tolerance
    return WrongValues(arrays=arrays, growths=growths, own_scales=scales, eps=tolerance.eps, limit=tolerance.limit)
