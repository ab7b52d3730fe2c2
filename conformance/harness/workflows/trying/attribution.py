"""What causes a failure of a user's model: a known fault, an RNN, or something else."""

import re
from pathlib import Path
from typing import Any

from conformance.harness.core.failure import Kind, same_failure
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Result
from conformance.harness.report.try_record import Culprit, Finding
from conformance.harness.runner.execution.jobs import Ask, Job
from conformance.harness.runner.planning.plan import Plan
from conformance.harness.workflows.trying.rounds import Search

_LEN = "len() gives a plain number, where shape[0] stays dynamic."


def whose(plan: Plan, job: Job, result: Result, answer: Path) -> Search[Finding]:
    """`answer` is a file for a case's process to write."""
    known, line = plan.known_fault(job, result), str(result.axes.get("line", "")) or None

    def finding(owner: Any, summary: str, **more: Any) -> Finding:
        facts = result.model_dump(include={"target", "case", "verdict", "message"})
        return Finding(**facts, shimmed=bool(job.setup.shims), whose=owner, summary=summary, line=line, **more)

    if line and not (known and "python_loop" in known.axes):
        measures = re.search(r"\blen\(", line) and not job.axes.get("python_loop")
        return finding("not the rnn", f"{line}\n{_LEN}" if measures else line)
    if known:
        return finding("known fault", f"A known fault: {known.reason} {known.link or ''}".rstrip())
    if result.verdict == Verdict.BLOCKED:
        return finding("unknown", f"PyTorch bug: this also fails without {job.target}.")
    if result.failure and result.failure.kind in (Kind.FALLBACK, Kind.DECLARED):
        return finding("unknown", f"{job.target} does not support all of this model.")
    if job.axes.get("module") == "none":
        return finding("unknown", "Cause unknown: the model calls no recurrent module of torch.nn from Python.")
    plain = job.but(controls=[])
    asked = [plain.but(task=Ask(do="without-rnns"))]
    if result.verdict in (Verdict.WRONG, Verdict.ERROR):
        asked.append(plain.but(task=Ask(do="culprit", answer=str(answer)), timeout=4 * job.timeout))
    without, *_ = yield asked
    if answer.exists():
        culprit = Culprit.model_validate_json(answer.read_bytes())
        similar = None
        if culprit.similar:  # in a process of its own, as its command will run it
            (similar,) = yield [plain.but(case=culprit.similar, model=None, facts=None)]
        if similar is None or similar.verdict != result.verdict:
            similar = culprit.similar = None
        summary = _told(culprit, result, similar)
        return finding("rnn", summary, culprit=culprit, command=similar and plan.report.rerun_command(similar))
    if without and without.verdict == Verdict.PASS:
        return finding("rnn", "An RNN is the cause: the model passes with linear layers in place of its RNNs.")
    if without and without.failure and result.failure and same_failure(without.failure, result.failure):
        return finding("not the rnn", "The RNN is not the cause: the model also fails with linear layers in its place.")
    if without and without.verdict.counts_against:
        return finding(
            "unknown", "Cause unknown: with linear layers in place of its RNNs, the model fails differently."
        )
    return finding("unknown", "Cause unknown: no RNN fails alone, and they could not be replaced by linear layers.")


def _told(culprit: Culprit, result: Result, similar: Result | None) -> str:
    name = f"The RNN '{culprit.module}', {culprit.description}," if culprit.module else "The model, an RNN,"
    fails = "is wrong" if result.verdict == Verdict.WRONG else "fails"
    if not culprit.alone:
        return f"{name} {fails} inside the model, with linear layers in place of the others, but not on its own."
    place = "" if culprit.layer is None else f", first in layer {culprit.layer}, {culprit.direction} direction"
    diagnosis = result.diagnosis or (similar and similar.diagnosis)
    return f"{name} {fails} on its own{place}." + (f" The results are those of {diagnosis}." if diagnosis else "")
