"""Deciding whether a vendor's failure was PyTorch's: the verdict `blocked`."""

import re
from collections.abc import Callable

from conformance.harness.execution.jobs import Job
from conformance.harness.results.report import Result
from conformance.harness.results.verdicts import Stage, Verdict

_CONTROLS = "conformance.harness.execution.controls"
_BEFORE_THE_VENDOR = (Stage.CAPTURE, Stage.EXPORT, Stage.VALIDATE)
# What ONNX Runtime lacks or dies on says nothing against the file.
_RUNTIME_GAP = re.compile("NOT_IMPLEMENTED|does not support")


def with_blame(job: Job, run: Callable[[Job], Result]) -> Result:
    """The job's result, or `blocked` if every control fails as well.

    An ONNX file has two controls, since each runtime has faults of its own.
    """
    result = run(job)
    if not job.controls or not result.verdict.counts_against or result.verdict == Verdict.TIMEOUT:
        return result
    evidence: list[Result] = []
    for name in job.controls:
        control = run(job.model_copy(update={"reference": f"{_CONTROLS}:{name}", "options": {}}))
        if not control.verdict.counts_against or (len(job.controls) > 1 and not evidence and _says_nothing(control)):
            return result
        evidence.append(control)
        if control.stage in _BEFORE_THE_VENDOR:
            break
    message = f"PyTorch fails this without {job.target} too, with {evidence[0].verdict}: {evidence[0].message}"
    return job.result(Verdict.BLOCKED, evidence[0].stage, message, result.seconds)


def _says_nothing(control: Result) -> bool:
    if control.stage in _BEFORE_THE_VENDOR:
        return False
    return control.verdict in (Verdict.CRASH, Verdict.TIMEOUT) or bool(_RUNTIME_GAP.search(control.message))
