"""`repro`: a folder that shows one case failing on one target: its trace, and a copy of the code that plays it."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from conformance.harness.core.bug_report import ANSWER
from conformance.harness.core.errors import HarnessError, UsageError
from conformance.harness.core.failure import Failure, Kind, same_failure
from conformance.harness.core.saved_trace import FOLDER
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.report.report import Report, Result
from conformance.harness.report.templates import render
from conformance.harness.report.text import headline, versions
from conformance.harness.runner.execution.isolation import CASE_ENVIRONMENT, Isolator
from conformance.harness.runner.execution.jobs import Job, Record, Run
from conformance.harness.runner.execution.repairs import deciding_job
from conformance.harness.runner.planning.plan import make_plan
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.children import run_child
from conformance.harness.system.files import PACKAGE, ensure_writable, write_atomically
from conformance.harness.system.loading import module_name, source_file
from conformance.harness.system.processes import ending
from conformance.harness.targets.adapters import by_name
from conformance.harness.workflows.c_header import write_header

STEPS, _STEP_WRITER = "steps", "conformance.harness.targets.step_writer:target"
_START_UP_SECONDS = 60
_ALWAYS, _WITH_TORCH = ("evidence", "harness/core"), ("harness/pytorch", "harness/targets/routes")


def write_repro(
    settings: Settings, seconds: float = 0, tell: Callable[[str], None] = lambda text: None
) -> tuple[Result, bool, str]:
    """Fills `settings.out`. Returns the case's result, whether the script shows the same failure, and how it ends.

    The case is first shrunk for up to so many `seconds`, and `tell` hears what came of that.
    """
    out = settings.out
    if out.is_dir() and any(out.iterdir()):
        raise UsageError(f"{out} is not empty, and its files could be lost. Choose another folder.")
    plan = make_plan(settings)
    if len(plan.jobs) != 1 and not all(job.model for job in plan.jobs):
        raise UsageError(f"'{settings.case[0]}' selects {len(plan.jobs)} cases. Give one case id.")
    ensure_writable(out / "repro.py")
    with tempfile.TemporaryDirectory() as folder, Isolator(settings.forks) as isolator:
        for planned in plan.jobs:
            scratch = tempfile.mkdtemp(dir=folder)
            job, known = _to_show(planned, isolator, settings, seconds, tell)
            if known and known.verdict == Verdict.PASS:
                result = known
            else:
                result = isolator.run(job := job.but(task=Record(folder=scratch), controls=[]))
            if result.verdict.counts_against:
                break
        else:
            raise UsageError(f"There is no failure to show: {headline(result)}.")
        write_script(job, result, plan.report, Path(scratch))
        _write_steps(job, result, isolator, Path(scratch, STEPS))
        shutil.copytree(scratch, out, dirs_exist_ok=True, copy_function=shutil.copyfile)
    shown, last = try_script(out, job.timeout)
    return result, bool(shown and result.failure and same_failure(result.failure, shown)), last


def _to_show(
    job: Job, isolator: Isolator, settings: Settings, seconds: float, tell: Callable[[str], None]
) -> tuple[Job, Result | None]:
    """The run that decides the job's verdict, or a smaller one that fails alike. With its result, if it was run."""
    if not seconds and not (job.repair and job.setup.repairable):
        return job, None
    result = isolator.run(job := job.but(task=Run(), shrinks=job.shrinks and seconds > 0))
    job = deciding_job(job, result)
    if not seconds or result.verdict in (Verdict.PASS, Verdict.SKIPPED):
        return job, result
    if job.model:
        tell("A model of your own is not shrunk. `try` finds a case of the suite that fails alike.")
        return job, result
    from conformance.harness.workflows.shrinking import Smallest  # which needs torch

    smallest = Smallest(job, result, isolator, settings)
    tell(smallest.search(seconds))
    return smallest.job, smallest.result


def _write_steps(job: Job, result: Result, isolator: Isolator, folder: Path) -> None:
    """A case that a bare kernel cannot take, such as a hand-built node, has none."""
    options = {"folder": str(folder), "step": result.failure.step if result.failure else 0}
    alone = {"vendor": False, "plug_ins": False, "preload": [], "shims": [], "device": "cpu", "opset": None}
    with suppress(HarnessError):
        isolator.run(job.but(reference=_STEP_WRITER, options=options, task=Run(), shrinks=False, **alone))
    for index in folder.glob("*.json"):
        write_header(index)


def write_script(job: Job, result: Result, report: Report, folder: Path) -> None:
    """`folder` holds the job's trace."""
    steps = sorted(int(file.stem) for file in (folder / FOLDER).glob("*.json"))
    if not steps or steps[-1] >= len(steps):
        raise UsageError(f"{job.case} has no model that can be saved. Use: {report.rerun_command(result)}")
    operators = result.failure.operators if result.failure else []
    needs_torch = any(folder.glob("*.pt*"))
    for name in (*_ALWAYS, *(_WITH_TORCH if needs_torch or operators else ())):
        shutil.copytree(PACKAGE / name, folder / "suite/conformance" / name, ignore=shutil.ignore_patterns("__py*"))
    shutil.copyfile(PACKAGE / "__init__.py", folder / "suite/conformance/__init__.py")
    arguments: dict[str, object] = {"target": _copied_target(job, folder, needs_torch), "options": job.setup.options}
    if operators:
        arguments["operators"] = operators
    if job.model and any(folder.glob("*.pt")):
        source, _, function = job.model.rpartition(":")
        arguments["model"] = [source, function, source]
        if source.endswith(".py"):
            shutil.copyfile(source, folder / "user_model.py")
            arguments["model"] = ["user_model", function, module_name(Path(source).resolve())]
    summary = ascii(f"{headline(result)}\n{result.message}\n{versions(report)}")
    spelled = ", ".join(f"{name}={value!a}" for name, value in arguments.items())
    write_atomically(folder / "repro.py", render("repro.py.txt", summary=summary, arguments=spelled))


def _copied_target(job: Job, folder: Path, needs_torch: bool) -> str:
    """Its reference in that folder."""
    if not job.setup.vendor:
        builtin = f"conformance.harness.targets.routes.builtin:named.{job.target}"
        return builtin if needs_torch else "conformance.harness.core.bug_report:in_onnx_runtime"
    reference = job.setup.reference if ":" in job.setup.reference else by_name()[job.setup.reference]
    source, _, attribute = reference.rpartition(":")
    if not source.endswith(".py") and not source.startswith("conformance."):
        return reference
    module = "adapter_" if (folder / "adapter.py").exists() else "adapter"  # a sibling that has this name keeps it
    shutil.copyfile(source_file(reference), folder / f"{module}.py")
    return f"{module}:{attribute}"


def try_script(folder: Path, timeout: float) -> tuple[Failure | None, str]:
    """The failure that the script shows, where it has only its own copy of this package, and how it ends in words."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = {**os.environ, **CASE_ENVIRONMENT, ANSWER: str(answer := Path(scratch, "failure.json"))}
        done = run_child(
            [sys.executable, "-B", "repro.py"], env=environment, cwd=folder, timeout=timeout + _START_UP_SECONDS
        )
        if answer.exists():
            failure: Failure | None = TypeAdapter(Failure | None).validate_json(answer.read_bytes())
            return failure, f"FAILED: {failure.message}" if failure else "No failure was seen."
    if done.status is None:
        return Failure(Kind.TIMEOUT, Stage.RUN, ""), "it did not end"
    text = f"the process {ending(done.status)}"
    return Failure(Kind.CRASH, Stage.RUN, text), f"{text}\n{done.tail}"
