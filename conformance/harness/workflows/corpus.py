"""`corpus`: exporting every ONNX case once, into a folder that takes the place of `--out` only when it is whole."""

import re
import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from conformance.harness.core.errors import HarnessError, UsageError
from conformance.harness.core.failure import Kind
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.corpus.manifest import MANIFEST, SCRIPT, Manifest, Script, checksum, folder_of
from conformance.harness.report import terminal
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.blocked import CONTROLS
from conformance.harness.runner.execution.child_call import call_in_child
from conformance.harness.runner.execution.jobs import Job, Settled, WriteCorpus
from conformance.harness.runner.execution.scheduler import Scheduler, worker_count
from conformance.harness.runner.planning.plan import make_plan
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.files import ensure_writable, write_atomically
from conformance.harness.system.processes import interruptible

_WATCHES = {
    "refusals": "it needs a runtime to refuse bad inputs",
    "memory": "it watches the memory that a runtime uses",
    "isolation": "it compares only a part of a result",
}
_CHANGING = re.compile(rf"0x[0-9a-f]{{6,}}|{re.escape(tempfile.gettempdir())}\S*")


def write_corpus(settings: Settings, exporter: str, opset: int | None, workers: str) -> Manifest:
    out, count = settings.out.resolve(), worker_count(workers)
    _refuse_to_lose_files(out)
    ensure_writable(out.with_name(f".{out.name}.new"))
    plan = make_plan(settings.model_copy(update={"target": [f"{CONTROLS}:{exporter}_in_runtime"]}))
    facts = call_in_child(_facts, [job.case for job in plan.jobs], seconds=settings.timeout)
    for job in plan.jobs:
        if job.facts:
            facts[job.case] = {"smoke": True, "dynamic": job.axes["dynamic"], **job.facts.model_dump(exclude={"axes"})}
    with interruptible(), tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        (new := Path(scratch, "new")).mkdir()
        setup = {"opset": opset, "vendor": False, "plug_ins": False}
        jobs = [
            job.but(
                **setup,
                task=job.task
                if job.unavailable
                else _unreplayable(job) or WriteCorpus(folder=str(new / folder_of(job.case))),
            )
            for job in plan.jobs
        ]
        progress = terminal.ProgressBar(terminal.plain_console(), len(jobs))
        with closing(progress), Scheduler(settings.forks, count) as scheduler:
            results = scheduler.run(jobs, progress.advance)
        entries = [_entry(new, job, result) | facts[job.case] for job, result in zip(jobs, results, strict=True)]
        manifest = Manifest.model_validate(
            {
                **plan.report.model_dump(include={"version", "edition", "level", "seed", "shims", "environment"}),
                "filtered": {job.key for job in jobs} != plan.whole_level,
                "exporter": exporter,
                "opset": opset,
                "cases": [entry for entry in entries if "files" in entry],
                "left_out": [entry for entry in entries if "files" not in entry],
            }
        )
        if not manifest.cases:
            raise UsageError(f"No case could be written. {jobs[0].case} is left out: {manifest.left_out[0].reason}")
        write_atomically(new / MANIFEST, manifest.model_dump_json(indent=1) + "\n")
        _refuse_to_lose_files(out)
        if out.exists():
            out.rename(Path(scratch, "old"))
        new.rename(out)
    return manifest


def _refuse_to_lose_files(out: Path) -> None:
    """Only an empty folder or an earlier corpus is replaced."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is not a folder.")
    if Path.cwd().is_relative_to(out):
        raise UsageError(f"{out} holds the current folder, and a corpus needs one of its own.")
    cases = Manifest.read(out).cases if (out / MANIFEST).is_file() else []
    ours = {MANIFEST, *(name for entry in cases for name in entry.files)}
    for path in out.rglob("*"):
        if (path.is_symlink() or not path.is_dir()) and path.relative_to(out).as_posix() not in ours:
            raise UsageError(f"{path} is no part of a corpus, and would be lost. Choose another folder.")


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


def _entry(corpus: Path, job: Job, result: Result) -> dict[str, Any]:
    entry, folder = job.model_dump(include={"case", "axes", "scored", "program"}), corpus / folder_of(job.case)
    if result.verdict == Verdict.PASS:
        return entry | _contents(corpus, Script.read(folder / SCRIPT))
    if result.verdict in (Verdict.WRONG, Verdict.TIMEOUT) or result.stage == Stage.LOWER:
        raise HarnessError(f"{job.case} could not be written: {result.message}")
    for unfinished in (folder, folder.with_name(f"{folder.name}.model2")):
        shutil.rmtree(unfinished, ignore_errors=True)
    return entry | {"verdict": result.verdict, "stage": result.stage, "reason": _CHANGING.sub("...", result.message)}


def _contents(corpus: Path, script: Script) -> dict[str, Any]:
    files = sorted(file for model in script.models for file in (corpus / model.folder).rglob("*") if file.is_file())
    return {
        "native": {model.folder: model.native for model in script.models},
        "files": {file.relative_to(corpus).as_posix(): checksum(file) for file in files},
    }
