"""Whose a failure of a user's model is."""

from pathlib import Path
from typing import Any

from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Result
from conformance.harness.report.text import gist
from conformance.harness.report.try_record import Culprit, Finding
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.planning.plan import Plan
from conformance.harness.workflows.trying.rounds import Search


def whose(plan: Plan, job: Job, result: Result, answer: Path) -> Search[Finding]:
    """`answer` is a file for a case's process to write."""

    def finding(owner: Any, summary: str, **more: Any) -> Finding:
        facts = result.model_dump(include={"target", "case", "verdict", "message"})
        return Finding(**facts, shimmed=bool(job.shims), whose=owner, summary=summary, **more)

    if known := plan.known_fault(job, result):
        return finding("known fault", f"A known fault: {known.reason} {known.link or ''}".rstrip())
    if result.verdict == Verdict.BLOCKED:
        return finding("unknown", f"It is PyTorch's, which fails in the same way without {job.target}.")
    if result.verdict == Verdict.FALLBACK or result.message.startswith("declared unsupported"):
        return finding("unknown", f"{job.target} does not take all of this model.")
    if job.axes.get("module") == "none":
        return finding("unknown", "No recurrent module of torch.nn is called from Python, so none can be singled out.")
    plain = job.but(controls=[])
    asked = [plain.but(inquiry="stand-ins")]
    if result.verdict in (Verdict.WRONG, Verdict.ERROR):
        asked.append(plain.but(inquiry="culprit", answer=str(answer), timeout=4 * job.timeout))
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
    if without and _alike(without, result):
        return finding("not the rnn", "The RNN is not the cause: it fails so with linear layers in place of its RNNs.")
    if without and without.verdict.counts_against:
        return finding("unknown", "It fails with linear layers in place of its RNNs too, but in another way.")
    return finding("unknown", "Nothing trivial can stand in for this model's RNNs, and none of them fails alone.")


def _alike(one: Result, other: Result) -> bool:
    return (one.verdict, one.stage, gist(one)) == (other.verdict, other.stage, gist(other))


def _told(culprit: Culprit, result: Result, similar: Result | None) -> str:
    name = f"The RNN '{culprit.module}', {culprit.description}," if culprit.module else "The model, an RNN,"
    fails = "is wrong" if result.verdict == Verdict.WRONG else "fails so"
    if not culprit.alone:
        return f"{name} {fails} inside the model, with linear layers in place of the others, but not on its own."
    place = "" if culprit.layer is None else f", first in layer {culprit.layer}, {culprit.direction} direction"
    diagnosis = result.diagnosis or (similar and similar.diagnosis)
    return f"{name} {fails} on its own{place}." + f" The results are those of {diagnosis}." * bool(diagnosis)
