"""`corpus`: exporting every ONNX case once, and once more under the shims where a vendor's verdict can need that."""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from conformance.harness.core.adapter import Route
from conformance.harness.core.errors import HarnessError, UsageError
from conformance.harness.core.failure import Kind
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.corpus.draft import Draft, refuse_to_lose_files, workplace_of
from conformance.harness.corpus.manifest import MODEL, SCRIPT, Included, LeftOut, Manifest, Script, checksum, folder_of
from conformance.harness.report import terminal
from conformance.harness.report.editions import MODELS
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.blocked import CONTROLS
from conformance.harness.runner.execution.child_call import call_in_child
from conformance.harness.runner.execution.jobs import Job, Replay, Settled, WriteCorpus
from conformance.harness.runner.execution.repairs import ALL_SHIMS
from conformance.harness.runner.execution.scheduler import Scheduler, worker_count
from conformance.harness.runner.planning.plan import Plan, make_plan
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.files import ensure_writable, sole_writer
from conformance.harness.system.processes import interruptible

_WATCHES = {
    "refusals": "it needs a runtime to refuse bad inputs",
    "memory": "it watches the memory that a runtime uses",
    "state": "each call is fed the state that the last one gave",
    "isolation": "it compares only a part of a result",
}
_CHANGING = re.compile(rf"0x[0-9a-f]{{6,}}|{re.escape(tempfile.gettempdir())}\S*")
_CASES_A_WORKER = 24  # between two saves of the manifest
_PROBLEMS_SHOWN = 10
_WRITER = "conformance.harness.targets.corpus_writer"
_GO_ON = "The cases that were written are kept. To write the others, give the same command with --resume."


def write_corpus(settings: Settings, exporter: str, opset: int | None, workers: str) -> Manifest:
    out, count = settings.out.resolve(), worker_count(workers)
    refuse_to_lose_files(out)
    ensure_writable(workplace_of(out).with_suffix(".new"))
    plan = make_plan(settings.model_copy(update={"target": [f"{CONTROLS}:{exporter}_in_runtime"]}))
    facts = call_in_child(_facts, [job.case for job in plan.jobs], seconds=settings.timeout)
    for job in plan.jobs:
        if job.facts:
            facts[job.case] = {"smoke": True, "dynamic": job.axes["dynamic"], **job.facts.model_dump(exclude={"axes"})}
    with interruptible(), _drafting(out, plan, exporter, opset) as draft:
        done, size = draft.case_ids, _CASES_A_WORKER * max(count, 1)
        setup = {"opset": opset, "vendor": False, "plug_ins": False, "preload": [_WRITER]}
        jobs = [job.but(**setup) for job in plan.jobs if job.case not in done]
        progress = terminal.ProgressBar(terminal.plain_console(), len(jobs))
        with closing(progress), Scheduler(settings.forks, count) as scheduler:
            writer = _Writer(scheduler, draft.folder, Route("onnx", None, exporter).controls, facts)
            for batch in (jobs[start : start + size] for start in range(0, len(jobs), size)):
                draft.add(writer.entries(batch))
                for _ in batch:
                    progress.advance()
        if writer.problems:
            raise HarnessError("\n".join([*list(writer.problems.values())[:_PROBLEMS_SHOWN], _GO_ON]))
        if not draft.manifest.cases:
            shutil.rmtree(draft.folder)
            first = draft.manifest.left_out[0]
            raise UsageError(f"No case could be written. {first.case} is left out: {first.reason}")
        draft.publish(filtered=draft.case_ids != {case for case, _ in plan.whole_level})
    return draft.manifest


@contextmanager
def _drafting(out: Path, plan: Plan, exporter: str, opset: int | None) -> Iterator[Draft]:
    common = plan.report.model_dump(include={"version", "edition", "level", "seed", "shims", "environment"})
    common["exporter"] = exporter
    draft = Draft(out, Manifest(**common, filtered=True, opset=opset, cases=[], left_out=[]))
    try:
        with sole_writer(workplace_of(out)):
            if plan.settings.resume:
                again = {job.case for job in plan.jobs if job.model}  # a user's model may have changed
                draft.resume(lambda case: plan.has_case(case) and case not in again)
            else:
                draft.begin()
                draft.add([])
            yield draft
    except KeyboardInterrupt:
        raise UsageError(f"Interrupted. {_GO_ON}") from None
    finally:
        with suppress(OSError):  # unless it holds unfinished work
            workplace_of(out).rmdir()


class _Writer:
    """A case that the suite fails to write has no entry, and stops no other."""

    def __init__(self, scheduler: Scheduler, corpus: Path, controls: list[str], facts: dict[str, Any]) -> None:
        self._scheduler, self._corpus, self._controls, self._facts = scheduler, corpus, controls, facts
        self.problems: dict[str, str] = {}  # by case

    def entries(self, jobs: Sequence[Job]) -> list[Included | LeftOut]:
        stock = self._written([self._writing(job, repaired=False) for job in jobs])
        repairable = [job for job in jobs if job.case in stock and _is_repairable(job)]
        exported = [job for job in repairable if stock[job.case].verdict == Verdict.PASS]
        blocked = self._blockable(exported) | {case for case in stock if stock[case].verdict.counts_against}
        unrolled = {job.case for job in exported if self._script(job, repaired=False).lacking}
        again = [job for job in repairable if job.case in blocked | unrolled]
        repaired = self._written([self._writing(job, repaired=True) for job in again])
        for job in exported:
            written = job.case in repaired and repaired[job.case].verdict == Verdict.PASS
            if written and not self._tells_more(job, job.case in blocked):
                del repaired[job.case]
                _remove_with_its_twin(self._corpus / folder_of(job.case, repaired=True))
        whole = [job for job in jobs if job.case not in self.problems]
        return [self._entry(job, stock[job.case], repaired.get(job.case)) for job in whole]

    def _writing(self, job: Job, repaired: bool) -> Job:
        write = WriteCorpus(folder=str(self._corpus / folder_of(job.case, repaired)))
        if repaired:
            return job.but(task=write, shims=ALL_SHIMS)
        return job.but(task=job.task if job.unavailable else _unreplayable(job) or write)

    def _results(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Result]]:
        for job, ended in self._scheduler.stream(jobs):
            if isinstance(ended, Result):
                yield job, ended
            else:
                self.problems[job.case] = f"{job.case} could not be written: {ended}"

    def _written(self, jobs: Sequence[Job]) -> dict[str, Result]:
        results = {}
        for job, result in self._results(jobs):
            if result.verdict in (Verdict.WRONG, Verdict.TIMEOUT) or result.stage == Stage.LOWER:
                self.problems[job.case] = f"{job.case} could not be written: {result.message}"
                continue
            results[job.case] = result
            if result.verdict != Verdict.PASS and isinstance(job.task, WriteCorpus):
                _remove_with_its_twin(Path(job.task.folder))
        return results

    def _blockable(self, jobs: Sequence[Job]) -> set[str]:
        """The cases that every control fails, and not for lack of a kernel. No other can be `blocked`."""
        for name in self._controls:
            replay = {"task": Replay(corpus=str(self._corpus)), "reference": f"{CONTROLS}:{name}", "preload": []}
            ended = self._results([job.but(**replay) for job in jobs])
            jobs = [job for job, result in ended if result.failure and not result.failure.unimplemented]
        return {job.case for job in jobs}

    def _script(self, job: Job, repaired: bool) -> Script:
        return Script.read(self._corpus / folder_of(job.case, repaired) / SCRIPT)

    def _tells_more(self, job: Job, blockable: bool) -> bool:
        """Whether a vendor's verdict can depend on the repaired files, beside those of stock PyTorch."""
        stock, repaired = scripts = self._script(job, repaired=False), self._script(job, repaired=True)
        first, second = ([checksum(self._corpus / m.folder / MODEL) for m in script.models] for script in scripts)
        return first != second and (blockable or not set(stock.lacking).isdisjoint(repaired.operators))

    def _entry(self, job: Job, stock: Result, repaired: Result | None) -> Included | LeftOut:
        entry = job.model_dump(include={"case", "axes", "scored", "program"}) | self._facts[job.case]
        held = [bool(second) for second, each in enumerate([stock, repaired]) if each and each.verdict == Verdict.PASS]
        reason = f"{stock.message}\nWith the shims: {repaired.message}" if repaired and not held else stock.message
        refusal = {"verdict": stock.verdict, "stage": stock.stage, "reason": _CHANGING.sub("...", reason)}
        if not held:
            return LeftOut.model_validate(entry | refusal)
        models = [model for second in held for model in self._script(job, second).models]
        files = sorted(file for model in models for file in (self._corpus / model.folder).rglob("*") if file.is_file())
        contents = {
            "repaired": True in held,
            "unexported": None if False in held else refusal,
            "native": {model.folder: model.native for model in models},
            "files": {file.relative_to(self._corpus).as_posix(): checksum(file) for file in files},
        }
        return Included.model_validate(entry | contents)


def _remove_with_its_twin(folder: Path) -> None:
    for each in (folder, folder.with_name(f"{folder.name}.model2")):
        shutil.rmtree(each, ignore_errors=True)


def _is_repairable(job: Job) -> bool:
    """As in a live run: not a hand-built node, a user's model, or a case whose shims were chosen."""
    return job.axes.get("module") != "node" and not job.case.startswith(MODELS) and not job.setup.shims


def _unreplayable(job: Job) -> Settled | None:
    drawn = job.case.startswith("rnn/properties/") and not job.case.startswith("rnn/properties/drawn-")
    reason = "it draws and shrinks its programs as it runs" if drawn else _WATCHES.get(job.axes.get("watches", ""))
    return Settled.by(Kind.SKIPPED, Stage.CAPTURE, f"a corpus cannot hold it: {reason}") if reason else None


def _facts(cases: list[str]) -> dict[str, dict[str, Any]]:
    from conformance.harness.cases.catalog import find
    from conformance.harness.cases.config import dtype_name
    from conformance.harness.core.needs import Need
    from conformance.harness.runner.planning.selection import steps_of

    return {
        case.id: {
            "smoke": case.smoke,
            "dtype": dtype_name(case.config.dtype),
            "dynamic": Need.DYNAMIC in case.needs,
            "steps": steps_of(case),
        }
        for case in filter(None, map(find, cases))
    }
