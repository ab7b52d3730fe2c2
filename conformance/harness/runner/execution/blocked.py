"""Deciding whether a vendor's failure is PyTorch's: the verdict `blocked`."""

import pickle
from collections.abc import Callable

from conformance.harness.core.devices import is_pytorchs
from conformance.harness.core.failure import same_failure
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.jobs import Attempt, Job, Replay, Run
from conformance.shims.mechanism.registry import ALIASES
from conformance.shims.mechanism.registry import BUILTIN as BUILTIN_SHIMS

CONTROLS = "conformance.harness.runner.execution.controls"
_BEFORE_LOADING = (Stage.EXPORT, Stage.VALIDATE)


def unless_blocked(job: Job, run: Callable[[Job], Attempt]) -> Result:
    """The job's result, or `blocked` if every control shows the very same fault."""
    own = run(job)
    result = _with_lines(own.result, *(f"printed: {line}" for line in own.printed))
    if not job.setup.controls or not _may_be_pytorchs(own):
        return result
    controls: list[Result] = []
    # Up to its file, every control does the same.
    for name in job.setup.controls[: 1 if result.stage in _BEFORE_LOADING else None]:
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
        task=Replay(corpus=job.task.corpus) if isinstance(job.task, Replay) else Run(),
        preload=[],
        shims=[shim for shim in job.setup.shims if shim.lower() in ("all", *ALIASES, *BUILTIN_SHIMS)],
        device=job.setup.device if is_pytorchs(job.setup.device) else "cpu",
    )


def _same_fault(own: Attempt, control: Attempt) -> bool:
    ours, theirs = own.result.failure, control.result.failure
    if not ours or not theirs:
        return False
    if theirs.unimplemented and control.target_ran and theirs.stage != Stage.CAPTURE:
        return False  # that is a gap in the control
    wrong = [pickle.loads(each.values) if each.values else None for each in (own, control)]
    return same_failure(ours, theirs, on_two_targets=(wrong[0], wrong[1]))
