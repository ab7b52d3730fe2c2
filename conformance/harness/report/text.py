"""Results in words, shared by every way of showing them."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from conformance.harness.core.failure import Kind, without_details
from conformance.harness.core.verdicts import Score, Verdict
from conformance.harness.report.neighbours import word
from conformance.harness.report.report import Cause, Report, Result, operator_score
from conformance.harness.report.shrunk import Value

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_GISTS = {
    Kind.NONFINITE: "NaN or infinity is missing, or appears where it should not.",
    Kind.SHAPE: "A result has the wrong shape.",
    Kind.ACCEPTED: "An input that eager PyTorch rejects is accepted.",
    Kind.MEMORY: "It writes to an input, or a result shares its memory.",
}
#: Each completes "The first call is right, and ... is not."
HISTORIES = {
    "call": "a later one",
    "update": "one after the model has changed",
    "edit": "what follows the caller's edit of a result",
    "other model": "one after another model has run",
}


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot steer a terminal or break a file format."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def headline(result: Result) -> str:
    return printable(f"{result.case} on {result.target}: {result.verdict} ({result.stage})")


def explain(report: Report, result: Result) -> str:
    """What happened, what was expected in its place, and how to see it again."""
    lines = result.message.splitlines()
    if result.diagnosis:
        lines.append(f"the results are those of {result.diagnosis}")
    if (shrunk := result.shrunk) and shrunk.complete:
        if needs := needs_in_words([shrunk.features]):
            lines.append(f"it fails only when {needs}")
        if history := HISTORIES.get(str(shrunk.features.get("history"))):
            lines.append(f"the first call is right, and {history} is not")
    if result.program:
        lines += ["program:", textwrap.indent(result.program, "  ")]
    if result.expected:
        expected = result.expected
        stage = f" ({expected.stage})" if expected.stage else ""
        saying = f", saying /{expected.message}/" if expected.message else ""
        label = f"expected {expected.verdict}{stage}{saying}"
        label = "known" if known_reason(result) or not result.differs else label
        lines.append(f"{label}: {expected.reason} {expected.link or ''}".rstrip())
    if result.new:
        what = "this repaired artifact" if result.repaired else "this case"
        lines.append(f"new: the baseline is of an earlier edition than {what}; --update-baseline records it")
    lines.append(f"rerun: {(command := report.rerun_command(result))}")
    if result.verdict == Verdict.WRONG and not report.corpus and not result.of_model and "--device" not in command:
        lines.append(f"smallest form: {command.replace(' run ', ' repro ', 1)}")
    return headline(result) + "\n" + printable(textwrap.indent("\n".join(lines), "  "))


def needs_in_words(found: Sequence[Mapping[str, Value]]) -> str:
    """The features that all these failures need, but for their history."""
    words = []
    for axis in (axis for axis in found[0] if axis != "history" and all(axis in each for each in found)):
        values = sorted({each[axis] for each in found})
        words.append(f"{axis} is {' or '.join(map(word, values))}")
    return " and ".join(words)


def place_in_words(places: Sequence[Mapping[Any, int | str] | None]) -> str:
    """Where several failures all begin, unless that is the first layer, direction or step, as for nearly any bug."""
    known = [place for place in places if place]
    values = {key: {place[key] for place in known if key in place} for key in ("layer", "direction", "step")}
    shared = {key: own.pop() for key, own in values.items() if len(own) == 1 and own != {0} and own != {"forward"}}
    words = [f"{value} direction" if key == "direction" else f"{key} {value}" for key, value in shared.items()]
    return f"First wrong at {', '.join(words)}." if words and len(known) > 1 else ""


def known_reason(result: Result) -> str | None:
    """A known fault explains the failure of a user's model, which still fails the run."""
    if result.expected and not result.expected.from_baseline and (not result.differs or result.of_model):
        return printable(result.expected.reason)
    return None


def gist(result: Result) -> str:
    """What all results that fail in the same way have in common, in a sentence."""
    if (failure := result.failure) is None or result.verdict == Verdict.BLOCKED:
        wrong_values = result.verdict == Verdict.WRONG and result.error is not None
        return "The values are off." if wrong_values else printable(without_details(result.message))
    if failure.kind == Kind.VALUES:
        return f"The {'gradients' if failure.gradient else 'values'} are off."
    return _GISTS.get(failure.kind) or printable(without_details(failure.text))


def cause_line(cause: Cause) -> str:
    return single_line(f"{len(cause.cases)} {cause.verdict}: {cause.summary}")


def versions(report: Report) -> str:
    return printable(", ".join(f"{name} {version}" for name, version in report.environment.packages.items()))


def single_line(text: str) -> str:
    return " ".join(printable(text).split())


def silently_wrong(report: Report, target: str) -> str:
    return f"{report.silently_wrong(target)} silently wrong"


def lead(report: Report, target: str) -> str:
    """What the summary and the page say first about a target."""
    total = report.score_of(target)
    return f"{report.shown_score(total)} ({total.passed} of {total.counted} pass), {silently_wrong(report, target)}"


def qualifiers(report: Report, target: str, total: Score, operators: bool = True) -> list[str]:
    """Whatever a reader must know to weigh a target's score."""
    notes = [note for info in report.targets if info.name == target for note in [*info.declared, info.narrowed] if note]
    if operators and (nodes := operator_score(r for r in report.results if r.target == target)).counted:
        notes.append(f"ONNX operators {nodes.percent} ({nodes.fraction})")
    if report.supplied:
        notes.append("supplied results")
    if report.shims:
        notes.append(f"shims: {' '.join(report.shims)}")
    notes += [f"{count} {word}" for word, count in (("blocked", total.blocked), ("skipped", total.skipped)) if count]
    if report.environment.device != "cpu":
        notes.append(f"on {report.environment.device}")
    return notes + ([f"seed {report.seed}"] if report.seed else [])
