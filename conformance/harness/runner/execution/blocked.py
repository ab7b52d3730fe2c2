"""Deciding whether a vendor's failure is PyTorch's: the verdict `blocked`."""

import io
from collections.abc import Callable

from conformance.harness.core.devices import is_pytorchs
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.jobs import Attempt, Job, WrongValues
from conformance.shims.mechanism.registry import BUILTIN as BUILTIN_SHIMS

CONTROLS = "conformance.harness.runner.execution.controls"
_BEFORE_LOADING = (Stage.EXPORT, Stage.VALIDATE)


def unless_blocked(job: Job, run: Callable[[Job], Attempt]) -> Result:
    """The job's result, or `blocked` if every control shows the very same fault."""
    own = run(job)
    result = _with_lines(own.result, *(f"printed: {line}" for line in own.printed))
    if not job.controls or not _may_be_pytorchs(own):
        return result
    controls: list[Result] = []
    # Up to its file, every control does the same.
    for name in job.controls[: 1 if result.stage in _BEFORE_LOADING else None]:
        control = run(_control_job(job, name))
        controls.append(control.result)
        if not _same_fault(own, control):
            if not control.result.verdict.counts_against:
                return result
            return _with_lines(result, f"Without {job.target} the case fails in another way, {_told(control.result)}")
    message = f"PyTorch fails this without {job.target} too, {_told(controls[0])}\n{job.target} fails {_told(result)}"
    return result.model_copy(update={"verdict": Verdict.BLOCKED, "message": message})


def _told(result: Result) -> str:
    return f"with {result.verdict} ({result.stage}): {result.message}"


def _with_lines(result: Result, *lines: str) -> Result:
    return result.model_copy(update={"message": "\n".join([result.message, *lines])})


def _may_be_pytorchs(own: Attempt) -> bool:
    """Once a vendor's code has run, it may be behind any crash. And no control can show the same timeout."""
    if own.result.verdict == Verdict.CRASH:
        return not own.target_ran
    return own.result.verdict in (Verdict.WRONG, Verdict.FALLBACK, Verdict.ERROR)


def _control_job(job: Job, name: str) -> Job:
    """Nothing of the vendor's goes with it: no option, no shim, no device and no plug-in."""
    return job.but(
        reference=f"{CONTROLS}:{name}",
        vendor=False,
        plug_ins=False,
        options={},
        record=None,
        preload=[],
        supplied=None,
        shims=[shim for shim in job.shims if shim.lower() in ("all", *BUILTIN_SHIMS)],
        device=job.device if is_pytorchs(job.device) else "cpu",
    )


def _same_fault(own: Attempt, control: Attempt) -> bool:
    ours, theirs = own.result, control.result
    if (ours.verdict, ours.stage, own.step) != (theirs.verdict, theirs.stage, control.step):
        return False
    if ours.verdict in (Verdict.ERROR, Verdict.CRASH):
        # What a control has not implemented is a gap of its own.
        return not (control.target_ran and theirs.stage != Stage.CAPTURE and _is_gap(theirs.message))
    if own.values and control.values:
        # A declared precision may forgive the control's error, which then explains nothing.
        forgiven = theirs.error is not None and theirs.error * control.values.eps <= own.values.limit * own.values.eps
        return not forgiven and _same_values(own.values, control.values)
    return ours.message == theirs.message and not own.values and not control.values


def _is_gap(message: str) -> bool:
    return message.startswith("NotImplementedError") or "NOT_IMPLEMENTED" in message


def _same_values(own: WrongValues, control: WrongValues) -> bool:
    import numpy as np

    from conformance.harness.core.compare import Array, OwnScale, Tolerance, compare

    scales = {at: [OwnScale(below, 2 * low, 2 * high) for below, low, high in s] for at, s in enumerate(own.own_scales)}
    found, wanted = (
        [
            Array(np.load(io.BytesIO(data)), dtype, own.growths.get(at, 1), scales.get(at, ()))
            for at, (dtype, data) in enumerate(v.arrays)
        ]
        for v in (own, control)
    )
    # Each of the two may round as much as the limit allows.
    twice = Tolerance(own.eps, 2 * own.limit)
    return len(found) == len(wanted) and not compare([""] * len(found), found, wanted, twice).faults
