"""Calling a requirement as pytest would call a test: a failed `assert` fails it, and `pytest.skip` skips it.

An `assert` shows its line but not its values. Skip from inside a requirement, not while its file is imported.
"""

import os
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import torch

from conformance.harness.cases.case import Case
from conformance.harness.core.errors import HarnessError, describe
from conformance.harness.core.failure import Kind, Mismatch, Outcome, failed, skip
from conformance.harness.core.needs import Need
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.system.files import PACKAGE
from conformance.harness.targets.kernel_calls import first_wrong_call
from conformance.harness.targets.subject import Subject
from conformance.harness.targets.traits import traits_of


def call_requirement(case: Case, subject: Subject, vendor: bool) -> None:
    """Returns on a pass, and raises an `Outcome` for any other verdict."""
    __tracebackhide__ = True
    if case.requirement is None:
        raise HarnessError(f"{case.id} has no requirement.")
    shared = getattr(sys.modules.get(case.requirement.__module__), "pytestmark", [])
    for mark in [*(shared if isinstance(shared, list) else [shared]), *getattr(case.requirement, "pytestmark", ())]:
        if mark.name == "skip" or (mark.name == "skipif" and any(c and not isinstance(c, str) for c in mark.args)):
            raise skip(mark.kwargs.get("reason") or str(mark.args[0] if mark.args else "it is marked to be skipped"))
    os.environ.pop("EXPECTTEST_ACCEPT", None)  # which importing an adapter or a shim may have set
    try:
        with subject.judging(), torch.set_grad_enabled(Need.GRADIENTS in case.needs):
            case.requirement(case, subject, **case.arguments)
            if not subject.used and Need.KERNELS not in case.needs:
                raise HarnessError(f"{case.id} never used its target.")
            subject.demand_evidence()
    except Outcome as outcome:
        if isinstance(outcome, Mismatch):
            with subject.judging():
                outcome.diagnosis = subject.diagnosed(outcome)
            outcome.location = first_wrong_call(outcome)
        if vendor and outcome.verdict == Verdict.WRONG:
            with suppress(RuntimeError):  # a device may have been left unusable
                outcome.traits = traits_of(subject)
        raise
    except HarnessError:
        raise
    except BaseException as error:
        # A requirement computes with a vendor's results, and with a device's kernels.
        if ending := _outcome(error, theirs=(vendor and subject.used) or case.device != "cpu"):
            raise ending from error
        raise


def _outcome(error: BaseException, theirs: bool) -> Outcome | None:
    if pytest := sys.modules.get("pytest"):
        if isinstance(error, pytest.skip.Exception):
            return skip(error.msg or "the requirement skips it")
        if isinstance(error, pytest.fail.Exception):
            return failed(Kind.ASSERTION, Stage.COMPARE, error.msg or "the requirement fails it")
    frames = traceback.extract_tb(error.__traceback__)[1:]
    if isinstance(error, AssertionError) and not any(_in_harness(frame) for frame in frames):
        words = describe(error).removeprefix("AssertionError").removeprefix(": ")
        place = f"{Path(frames[0].filename).name}:{frames[0].lineno}: {frames[0].line}"
        return failed(Kind.ASSERTION, Stage.COMPARE, f"{words}\n{place}".strip())
    if theirs and isinstance(error, RuntimeError | TypeError | ValueError | LookupError | AttributeError):
        return failed(Kind.RAISED, Stage.COMPARE, f"the case's tensors could not be used: {describe(error)}")
    return None


def _in_harness(frame: traceback.FrameSummary) -> bool:
    return Path(frame.filename).resolve().is_relative_to(PACKAGE / "harness")
