"""Deciding whether a vendor's failure is PyTorch's: the verdict `blocked`."""

import pickle
from collections.abc import Callable

from conformance.harness.core.adapter import FOR_BFLOAT16
from conformance.harness.core.devices import is_pytorchs
from conformance.harness.core.failure import Kind, same_failure
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.jobs import Attempt, Job, Replay, Run
from conformance.shims.mechanism.registry import ALIASES
from conformance.shims.mechanism.registry import BUILTIN as BUILTIN_SHIMS

CONTROLS = "conformance.harness.runner.execution.controls"
BEFORE_LOADING = (Stage.EXPORT, Stage.VALIDATE)
# A vendor that decomposes a repaired graph runs the shims' code itself. These controls do so too.
_DECOMPOSING = {"compile": "compile_decomposed", "export": "export_decomposed"}
RunJob = Callable[[Job], Attempt]


def unless_blocked(job: Job, run: RunJob) -> Result:
    """The job's result, or `blocked` if the controls show that the fault is PyTorch's, or a shim's."""
    own = run(job)
    result = with_lines(own.result, *(f"printed: {line}" for line in own.printed))
    if not job.setup.controls or not (result.verdict.counts_against if job.repaired else _may_be_pytorchs(own)):
        return result
    control, shared = (_on_a_repaired_artifact if job.repaired else _on_a_stock_artifact)(job, own, run)
    if shared:
        message = f"PyTorch fails this without {job.target} too, {_told(control)}\n{job.target} fails {_told(result)}"
        return result.model_copy(update={"verdict": Verdict.BLOCKED, "message": message})
    if control.verdict.counts_against:
        return with_lines(result, f"Without {job.target} the case fails in another way, {_told(control)}")
    return result


def _on_a_stock_artifact(job: Job, own: Attempt, run: RunJob) -> tuple[Result, bool]:
    """The control that tells most, and whether every control shows the very same fault, or refuses the call."""
    controls: list[Result] = []
    # Up to its file, every control does the same.
    for name in job.setup.controls[: 1 if own.result.stage in BEFORE_LOADING else None]:
        control = run(_control_job(job, name))
        controls.append(control.result)
        if not _same_fault(own, control) and not _refuses_the_wrong_call(own, control):
            return control.result, False
    return controls[0], True


def _refuses_the_wrong_call(own: Attempt, control: Attempt) -> bool:
    """Such a call has no right result, as where the exporter fixed a size. Not every runtime checks that."""
    ours, theirs = own.result.failure, control.result.failure
    if not ours or not theirs or ours.verdict != Verdict.WRONG or _is_a_gap(control):
        return False
    return (theirs.kind, theirs.stage, theirs.step) == (Kind.RAISED, Stage.RUN, ours.step)


def _on_a_repaired_artifact(job: Job, own: Attempt, run: RunJob) -> tuple[Result, bool]:
    """This artifact is our own, so a control's gap does not vouch for it, and nor does a refusal at an earlier step."""
    sharing: list[Result] = []
    for name in job.setup.controls:
        control = run(_control_job(job, name))
        if control.result.verdict.counts_against and not own.target_ran and not control.target_ran:
            return control.result, True
        if _refuses_as_early(own, control) or (_may_be_pytorchs(own) and _same_fault(own, control)):
            sharing.append(control.result)
        elif not _is_a_gap(control):
            if name in _DECOMPOSING and own.result.verdict in (Verdict.WRONG, Verdict.ERROR):
                decomposed = run(_control_job(job, _DECOMPOSING[name]))
                if _same_fault(own, decomposed) and _same_words(own, decomposed):
                    return decomposed.result, True
            return control.result, False
    return (sharing[0], True) if sharing else (control.result, False)


def _refuses_as_early(own: Attempt, control: Attempt) -> bool:
    """One runtime finds out as it loads a file what another finds out in the first call."""
    ours, theirs = own.result.failure, control.result.failure
    if not ours or not theirs or theirs.kind != Kind.RAISED or _is_a_gap(control):
        return False
    return theirs.step <= ours.step + (ours.stage == Stage.LOWER and ours.kind == Kind.RAISED)


def _same_words(own: Attempt, control: Attempt) -> bool:
    ours, theirs = own.result.failure, control.result.failure
    return bool(ours and theirs and same_failure(ours, theirs))


def _is_a_gap(control: Attempt) -> bool:
    failure = control.result.failure
    return bool(failure and failure.unimplemented and control.target_ran and failure.stage != Stage.CAPTURE)


def _told(result: Result) -> str:
    return f"with {result.verdict} ({result.stage}): {result.message}"


def with_lines(result: Result, *lines: str) -> Result:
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
        task=job.task.model_copy(update={"results": None}) if isinstance(job.task, Replay) else Run(),
        preload=[name for name in job.setup.preload if name == FOR_BFLOAT16],
        shrinks=False,
        shims=[shim for shim in job.setup.shims if shim.lower() in ("all", *ALIASES, *BUILTIN_SHIMS)],
        device=job.setup.device if is_pytorchs(job.setup.device) else "cpu",
    )


def _same_fault(own: Attempt, control: Attempt) -> bool:
    ours, theirs = own.result.failure, control.result.failure
    if not ours or not theirs or _is_a_gap(control):
        return False
    wrong = [pickle.loads(each.values) if each.values else None for each in (own, control)]
    return same_failure(ours, theirs, on_two_targets=(wrong[0], wrong[1]))
