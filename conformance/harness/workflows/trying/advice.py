"""What `try` advises for one route: its shims, checked on a second export, and the file that they make."""

from dataclasses import dataclass
from pathlib import Path

from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.jobs import Ask, Job
from conformance.harness.workflows.trying.fewest import Fewest
from conformance.harness.workflows.trying.rounds import Search

_WITH_A_FILE = ("export", "aoti", "onnx", "jit")  # how the names of those routes begin


@dataclass
class Advice:
    folder: Path  # which gets the range and the files
    has_file: bool
    needs: list[str] | None = None
    inference_only: bool = False
    for_a_second_export: bool = False  # whether a first one needs fewer shims
    fault: str | None = None  # that of the last check


def advise(fewest: Fewest, folder: Path, save: bool) -> Search[Advice]:
    by_name = {job.case.rpartition("/")[2]: job for job in fewest.jobs}
    advice = Advice(folder, fewest.jobs[0].route.startswith(_WITH_A_FILE))
    advice.needs = yield from fewest.search()
    if advice.needs is None and "gradients" in by_name and len(by_name) > 1:
        fewest = fewest.without(by_name["gradients"])
        advice.needs = yield from fewest.search()
        advice.inference_only = advice.needs is not None
    widest = by_name.get("dynamic") or (by_name.get("values") if save else None)
    if advice.needs is None or not advice.has_file or not widest:
        return advice
    again = widest.but(task=Ask(do="second-export", answer=str(folder)), controls=[], timeout=2 * widest.timeout)
    last = again.but(task=Ask(do="save", answer=str(folder))) if save else again
    (result,) = yield [last.but(shims=advice.needs)]
    if _fails(result) and "dynamic" in by_name and (more := (yield from _mending(fewest, again, advice.needs, save))):
        advice.needs, advice.for_a_second_export = more, True
        (result,) = yield [last.but(shims=more)]
    if result and result.verdict == Verdict.SKIPPED:
        advice.has_file = False
    elif _fails(result):
        advice.fault = f"{result.verdict}: {result.message}" if result else "its check got no verdict"
    return advice


def _mending(fewest: Fewest, again: Job, needs: list[str], save: bool) -> Search[list[str] | None]:
    """The fewest shims for a second export too, if that is what failed, and not the saved file."""
    if save and not _fails((yield [again.but(shims=needs)])[0]):
        return None
    if _fails((yield [again.but(shims=list(fewest.shims))])[0]):
        return None
    return (yield from fewest.with_mended(again).search())


def _fails(result: Result | None) -> bool:
    return result is None or result.verdict not in (Verdict.PASS, Verdict.SKIPPED)
