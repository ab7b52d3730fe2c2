"""The `try` command from start to end."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Console

from conformance.harness.core.errors import HarnessError, UsageError
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report import terminal
from conformance.harness.report.report import Result
from conformance.harness.report.text import gist, printable
from conformance.harness.report.try_record import RANGE, Finding, Trial
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.execution.scheduler import Scheduler, worker_count
from conformance.harness.runner.planning.models import survey_with_models
from conformance.harness.runner.planning.recorder import RunRecorder
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.files import ensure_writable, sole_writer, write_atomically
from conformance.harness.system.processes import interruptible
from conformance.harness.workflows.trying.advice import Advice, advise
from conformance.harness.workflows.trying.artifacts import folder_names, publish
from conformance.harness.workflows.trying.attribution import whose
from conformance.harness.workflows.trying.fewest import Fewest
from conformance.harness.workflows.trying.render import print_files, print_trial
from conformance.harness.workflows.trying.rounds import Results, Search, in_rounds

_MANY_STEPS = 300
_DOING = {"run": "Trying fewer shims", "second-export": "Checking a second export", "save": "Checking the saved file"}


def try_model(settings: Settings, workers: str, save: bool = False) -> int:
    """0 if every route works for inference, with shims or without, and gives its file if that is asked. Or else 1."""
    count, console, record = worker_count(workers), terminal.plain_console(soft_wrap=True), settings.out / "try.json"
    ensure_writable(record)
    # Files are made and checked beside their place, so that moving them there is one step.
    with (
        sole_writer(settings.out, **{record.stem: Trial}),
        tempfile.TemporaryDirectory(prefix=".try-", dir=settings.out) as scratch,
    ):
        return _try(settings, save, count, console, record, Path(scratch).resolve())


def _try(settings: Settings, save: bool, count: int, console: Console, record: Path, scratch: Path) -> int:
    try:
        with interruptible(), Scheduler(settings.forks, count) as scheduler:
            console.print(printable(f"Examining {settings.model[0]} in eager PyTorch"))
            stock, shimmed = _recorders(settings, scheduler)
            record.unlink(missing_ok=True)
            _run(stock, shimmed, scheduler, console)
            run = partial(_answers, scheduler, console, set())
            searches = _searches(stock, shimmed)
            folders = folder_names(searches)
            advice = in_rounds({name: advise(searches[name], scratch / folders[name], save) for name in searches}, run)
            unmended = [name for name, each in advice.items() if each.needs is None or each.inference_only]
            findings = _findings(stock, shimmed, unmended, scratch, run)
    except KeyboardInterrupt:
        raise UsageError("Interrupted.") from None
    needs = {name: each.needs for name, each in advice.items()}
    trial = Trial(model=settings.model[0], notes=stock.report.notes, needs=needs, findings=findings)
    for name, each in advice.items():
        _note_advice(trial, name, each, save)
        if save and each.has_file:
            fault = _why_none_works(shimmed, name) if each.needs is None else each.fault
            if path := publish(None if fault else each.folder, settings.out, folders[name]):
                trial.artifacts[name] = path
            else:
                trial.unsaved[name] = str(fault)
    write_atomically(record, trial.model_dump_json(indent=1) + "\n")
    compiling = {
        job.target for job in stock.plan.jobs if job.route in ("compile", "inductor") and job.target != "eager"
    }
    print_trial(console, trial, stock.report, shimmed.report, compiling)
    if save:
        print_files(console, trial, settings.out)
    console.print(printable(f"\nWrote try.json, stock/report.json and shimmed/report.json in {settings.out}."))
    return int(None in needs.values() or bool(trial.unsaved))


def _note_advice(trial: Trial, name: str, advice: Advice, save: bool) -> None:
    if advice.inference_only:
        trial.inference_only.append(name)
    if advice.for_a_second_export:
        trial.notes.append(f"On {name}, a process's first export needs fewer shims than a later one.")
    if advice.fault and not save:
        trial.notes.append(f"On {name}, only a process's first export works. A later one gets {advice.fault}")
    if not advice.fault and (advice.folder / RANGE).exists():
        trial.ranges[name] = (advice.folder / RANGE).read_text(encoding="utf-8")


def _why_none_works(shimmed: RunRecorder, name: str) -> str:
    """By the first case of inference that fails with all shims."""
    jobs = [job for job in shimmed.plan.jobs if job.target == name and not job.case.endswith("/gradients")]
    lines = ["no shims make it work"]
    for job in [job for job in jobs if shimmed.results[job.key].verdict != Verdict.PASS][:1]:
        result = shimmed.results[job.key]
        lines.append(str(result.axes.get("line") or result.message.partition("\n")[0]))
        if job.facts and job.facts.state:
            lines.append(f"The model keeps a state in {', '.join(job.facts.state)}.")
    return "\n".join(lines)


def _recorders(settings: Settings, scheduler: Scheduler) -> tuple[RunRecorder, RunRecorder]:
    """One survey serves both. The worker that examines the model goes on to run its cases."""
    shimmed = settings.model_copy(update={"out": settings.out / "shimmed", "shim": ["all"]})
    found = survey_with_models(shimmed, scheduler)
    plain = replace(found, jobs=[job.but(shims=[]) for job in found.jobs], shims=[])
    return RunRecorder(settings.model_copy(update={"out": settings.out / "stock"}), plain), RunRecorder(shimmed, found)


def _run(stock: RunRecorder, shimmed: RunRecorder, scheduler: Scheduler, console: Console) -> None:
    console.print("\n".join(stock.header()))
    if (steps := max(job.facts.steps for job in stock.plan.jobs if job.facts)) > _MANY_STEPS:
        console.print(f"Note: Stock PyTorch unrolls some {steps} steps of this model. A shorter example saves minutes.")
    jobs = stock.plan.jobs + shimmed.plan.jobs
    for recorder in (stock, shimmed):
        recorder.start([job.key for job in recorder.plan.jobs])
    try:
        with closing(terminal.ProgressBar(console, len(jobs))) as progress:
            for job, ended in scheduler.stream(jobs):
                recorder = shimmed if job.setup.shims else stock
                recorder.add(ended) if isinstance(ended, Result) else recorder.add_problem(job, ended)
                progress.advance()
    finally:
        stock.finish()
        shimmed.finish()
    if problems := stock.problems + shimmed.problems:
        raise HarnessError(problems[0])


def _answers(scheduler: Scheduler, console: Console, said: set[tuple[str, str]], jobs: Sequence[Job]) -> Results:
    """Each kind of work on a target is announced once, however many rounds it takes."""
    doing = [_DOING.get(job.task.do if job.model else "", "Looking for the cause") for job in jobs]
    for words in dict.fromkeys(doing):
        targets = dict.fromkeys(job.target for job, own in zip(jobs, doing, strict=True) if own == words)
        if new := [target for target in targets if (words, target) not in said]:
            said.update((words, target) for target in new)
            console.print(printable(f"{words} on {', '.join(new)}"))
    ended = {id(job): result for job, result in scheduler.stream(jobs)}
    return [result if isinstance(result := ended[id(job)], Result) else None for job in jobs]


def _searches(stock: RunRecorder, shimmed: RunRecorder) -> dict[str, Fewest]:
    """For each target that could run."""
    searches = {}
    for name in stock.report.by_target():
        jobs = [
            job for job in stock.plan.jobs if job.target == name and stock.results[job.key].verdict != Verdict.SKIPPED
        ]
        verdicts = [[recorder.results[job.key].verdict for job in jobs] for recorder in (stock, shimmed)]
        faults = [stock.plan.known_fault(job, stock.results[job.key]) for job in jobs]
        hints = {fault.shim[1:] for fault in faults if fault and fault.shim and fault.shim.startswith("!")}
        if jobs:
            searches[name] = Fewest(shimmed.plan.shim_facts, jobs, verdicts[0], verdicts[1], hints)
    return searches


def _findings(
    stock: RunRecorder, shimmed: RunRecorder, unmended: list[str], folder: Path, run: partial[Results]
) -> list[Finding]:
    """Of stock PyTorch's failures, and those with shims that are new or that none mend. One speaks for its like."""
    searches: dict[tuple[object, ...], Search[Finding]] = {}
    failures = []
    for recorder in (stock, shimmed):
        for job in recorder.plan.jobs:
            result = recorder.results[job.key]
            matters = recorder is stock or job.target in unmended or stock.results[job.key].verdict == Verdict.PASS
            if matters and result.verdict not in (Verdict.PASS, Verdict.SKIPPED):
                known = recorder.plan.known_fault(job, result)
                cause = known.reason if known else gist(result), result.axes.get("line")
                kind = job.target, result.verdict, result.stage, cause
                failures.append((kind, result, recorder is shimmed))
                if kind not in searches:
                    searches[kind] = whose(recorder.plan, job, result, folder / f"{len(searches)}.json")
    found = in_rounds(searches, run)
    return [
        found[kind].model_copy(update={"case": result.case, "message": result.message, "shimmed": with_shims})
        for kind, result, with_shims in failures
    ]
