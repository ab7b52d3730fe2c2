"""`repro`: a stand-alone script, with its data, that shows one case failing on one target."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.report import Report, Result
from conformance.harness.report.templates import render
from conformance.harness.report.text import ACCEPTED, headline, versions
from conformance.harness.runner.execution.child_call import call_in_child
from conformance.harness.runner.execution.isolation import CASE_ENVIRONMENT, Isolator
from conformance.harness.runner.execution.jobs import Job
from conformance.harness.runner.planning.plan import make_plan
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.files import PACKAGE, ensure_writable, write_atomically
from conformance.harness.system.loading import module_name
from conformance.harness.system.processes import end_family, ending

_START_UP_SECONDS = 60
# The script's ending is put into the words that a case's would have.
_WITHOUT_THE_SUITE = """
import runpy, sys
describe = runpy.run_path(sys.argv.pop())["describe"]
sys.modules["conformance"] = None
try:
    runpy.run_path("repro.py")
except BaseException as error:
    if isinstance(error, SystemExit) and str(error).startswith("FAILED: "):
        raise
    sys.exit(f"\\nFAILED: {describe(error).splitlines()[0]}")
print("\\nNo failure was seen.", file=sys.stderr)
"""
_NO_FAILURE = "No failure was seen."
_NUMBERS_AND_PATHS = re.compile(r"\S*[/\\]\S*|(?:0x[0-9a-f]+|-?\d[\d.]*(?:e[+-]?\d+)?)")


def write_repro(settings: Settings) -> tuple[Result, bool, str]:
    """Fills `settings.out`. Returns the case's result, whether the script shows the same failure, and how it ends."""
    out = settings.out
    if out.is_dir() and any(out.iterdir()):
        raise UsageError(f"{out} is not empty, and its files could be lost. Choose another folder.")
    plan = make_plan(settings)
    if len(plan.jobs) != 1 and not all(job.model for job in plan.jobs):
        raise UsageError(f"'{settings.case[0]}' selects {len(plan.jobs)} cases. Give one case id.")
    route = call_in_child(_describe_route, plan.jobs[0].reference, seconds=settings.timeout)
    ensure_writable(out / "repro.py")
    with tempfile.TemporaryDirectory() as folder, Isolator(settings.forks) as isolator:
        for planned in plan.jobs:
            scratch = tempfile.mkdtemp(dir=folder)
            result = isolator.run(job := planned.but(record=scratch, controls=[], unsupported=None))
            if result.verdict.counts_against:
                break
        else:
            raise UsageError(f"There is no failure to show: {headline(result)}.")
        _write_script(job, result, plan.report, route, Path(scratch))
        shutil.copytree(scratch, out, dirs_exist_ok=True, copy_function=shutil.copyfile)
    last = _try_script(out, job.timeout)
    return result, _is_same_failure(result, last), last


def _describe_route(reference: str) -> dict[str, str]:
    """What the script must know of a target."""
    from conformance.harness.runner.planning.selection import choose_targets
    from conformance.harness.system.loading import source_file
    from conformance.harness.targets.registry import BUILTIN, by_name
    from conformance.harness.targets.routes.base import Eager
    from conformance.harness.targets.routes.compile import CompileTarget
    from conformance.harness.targets.routes.export import ExportRoute
    from conformance.harness.targets.routes.jit import TorchScript
    from conformance.harness.targets.routes.onnx import OnnxTarget

    (target,) = choose_targets(Settings.parse(target=[reference])).values()
    routes = {Eager: "eager", CompileTarget: "compile", ExportRoute: "export", OnnxTarget: "onnx", TorchScript: "jit"}
    if not (route := next((name for kind, name in routes.items() if isinstance(target, kind)), None)):
        raise UsageError(f"repro knows the routes of the three factories, but {target.name} is a Target of its own.")
    facts = {"route": route, "exporter": getattr(target, "exporter", ""), "name": "", "module": "", "attribute": ""}
    if reference in BUILTIN:
        return {**facts, "name": target.name, "backend": getattr(target, "backend", "")}
    source, _, attribute = (reference := by_name().get(reference, reference)).rpartition(":")
    if source.endswith(".py") or source.startswith("conformance."):
        return {**facts, "module": "adapter", "attribute": attribute, "file": str(source_file(reference))}
    return {**facts, "module": source, "attribute": attribute}


def _write_script(job: Job, result: Result, report: Report, route: dict[str, str], folder: Path) -> None:
    """`folder` holds what the job recorded."""
    needs_model = not any((folder / name).exists() for name in ("model.onnx", "program.pt2"))
    if not (folder / "data.pt").exists() or (needs_model and not (folder / "model.pt").exists()):
        raise UsageError(f"{job.case} has no model that can be saved. Use: {report.rerun_command(result)}")
    if not needs_model:
        for name in ("model.pt", "model_source.py"):
            (folder / name).unlink(missing_ok=True)
    if "file" in route:
        # A sibling that has this name keeps it.
        module = "adapter_" if (folder / "adapter.py").exists() else "adapter"
        shutil.copyfile(route["file"], folder / f"{module}.py")
        route = {**route, "module": module}
    if route["module"]:
        shutil.copytree(PACKAGE / "evidence", folder / "suite" / "evidence", ignore=shutil.ignore_patterns("__py*"))
    (folder / "suite").mkdir(exist_ok=True)
    shutil.copyfile(PACKAGE / "harness" / "core" / "compare.py", folder / "suite" / "comparison.py")
    if route["route"] == "onnx" and route["module"]:
        shutil.copyfile(PACKAGE / "harness" / "core" / "runtimes.py", folder / "suite" / "runtimes.py")
    source, _, function = (job.model or "").rpartition(":")
    if needs_model and source.endswith(".py"):
        shutil.copyfile(source, folder / "user_model.py")
    script = render(
        "repro.py.txt",
        function=function,
        source="user_model" if source.endswith(".py") else source,
        pickled_as=module_name(Path(source).resolve()) if source.endswith(".py") else source,
        **{"backend": "", **route},
        summary=ascii(f"{headline(result)}\n{result.message}\n{versions(report)}"),
        needs_model=needs_model,
        options=ascii(job.options),
        opset=job.opset,
        allow_rnn=not job.case.startswith(("guards/capture/", "guards/breaks/")),
        fullgraph=not job.case.startswith(("guards/capture/", "guards/breaks/")) or "fullgraph" in job.case,
        verdict=result.verdict,
        accepted=ascii(first) if ACCEPTED in (first := result.message.partition("\n")[0]) else "",
        left=re.findall(r"\w+::\w+", result.message.partition("\n")[0])
        if "PyTorch still ran" in result.message
        else [],
    )
    write_atomically(folder / "repro.py", script)


def _try_script(folder: Path, timeout: float) -> str:
    """How the script ends where neither this package nor the adapter's own folder can be imported."""
    command = [sys.executable, "-B", "-c", _WITHOUT_THE_SUITE, str(PACKAGE / "harness" / "core" / "errors.py")]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            cwd=folder,
            env={**os.environ, **CASE_ENVIRONMENT},
            start_new_session=True,
        )
        try:
            status = process.wait(timeout + _START_UP_SECONDS)
        except subprocess.TimeoutExpired:
            return "it did not end"
        finally:
            end_family(process)
        log.seek(0)
        lines = [line.strip() for line in log]
    if status == 0 and _NO_FAILURE in lines:
        return _NO_FAILURE
    failed = [line for line in lines if line.startswith("FAILED: ")]
    return failed[-1] if failed and status == 1 else f"the process {ending(status)}"


def _is_same_failure(result: Result, last: str) -> bool:
    """The same words, but for paths and numbers. The script has its own names for the results."""
    if result.verdict == Verdict.TIMEOUT:
        return last == "it did not end"
    first = result.message.partition("\n")[0]
    if result.verdict == Verdict.CRASH:
        return last == first
    if not (failed := re.fullmatch(r"FAILED: (?:(?:after later calls, )?(result|gradient) \d+ )?(.+)", last)):
        return False
    compared, said = failed.groups()
    if compared and (compared == "gradient") != ("the gradient of" in first):
        return False
    if result.verdict == Verdict.WRONG:  # whose message may begin by telling which call it was
        return _masked(first).endswith(_masked(said))
    return _masked(first) == _masked(said)


def _masked(text: str) -> str:
    return _NUMBERS_AND_PATHS.sub("#", text).strip()
