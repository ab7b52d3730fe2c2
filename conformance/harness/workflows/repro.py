"""A stand-alone script, with its data, that shows one case failing on one target."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from conformance.harness.errors import UsageError
from conformance.harness.execution.jobs import Job
from conformance.harness.files import write_atomically
from conformance.harness.loading import source_file
from conformance.harness.results.report import Report, Result
from conformance.harness.results.templates import render
from conformance.harness.results.text import headline, versions
from conformance.harness.results.verdicts import Verdict
from conformance.harness.targets.base import Eager, Target
from conformance.harness.targets.compile import CompileTarget
from conformance.harness.targets.export import ExportRoute
from conformance.harness.targets.jit import TorchScript
from conformance.harness.targets.onnx import OnnxTarget
from conformance.harness.targets.registry import BUILTIN, by_name, resolve

_ROUTES = {Eager: "eager", CompileTarget: "compile", ExportRoute: "export", OnnxTarget: "onnx", TorchScript: "jit"}
_WITHOUT_THE_SUITE = (
    "import runpy, sys; sys.modules['conformance'] = None; sys.path[0] = '.'; runpy.run_path('repro.py')"
)


def route_of(target: Target) -> str:
    for kind, route in _ROUTES.items():
        if isinstance(target, kind):
            return route
    raise UsageError(f"repro knows the routes of the three factories, but {target.name} is a Target of its own.")


def write_script(job: Job, result: Result, report: Report, folder: Path) -> None:
    """`folder` holds what the job recorded."""
    target = resolve(job.reference)
    route, attribute = route_of(target), ""
    needs_model = not any((folder / name).exists() for name in ("model.onnx", "program.pt2"))
    if not (folder / "data.pt").exists() or (needs_model and not (folder / "model.pt").exists()):
        raise UsageError(f"{job.case} has no model that can be saved. Use: {report.rerun_command(result)}")
    if not needs_model:
        for name in ("model.pt", "model_source.py"):
            (folder / name).unlink(missing_ok=True)
    if job.reference not in BUILTIN:
        reference = by_name().get(job.reference, job.reference)
        shutil.copyfile(source_file(reference), folder / "adapter.py")
        attribute = reference.rpartition(":")[2]
    script = render(
        "repro.py.txt",
        summary=ascii(f"{headline(result)}\n{result.message}\n{versions(report)}"),
        route=route,
        name=target.name if job.reference in BUILTIN else "",
        attribute=attribute,
        needs_model=needs_model,
        options=ascii(job.options),
        backend=ascii(getattr(target, "backend", "")),
        allow_rnn=not job.case.startswith(("guards/capture/", "guards/breaks/")),
        keeps_results=result.verdict == Verdict.WRONG,
        legacy=getattr(target, "exporter", "") == "legacy",
        fallback=re.findall(r"\w+::\w+", result.message) if result.verdict == Verdict.FALLBACK else [],
    )
    write_atomically(folder / "repro.py", script)


def try_script(folder: Path, timeout: float) -> tuple[bool, str]:
    """Whether the script fails where this package cannot be imported, and its last line."""
    command = [sys.executable, "-B", "-c", _WITHOUT_THE_SUITE]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", timeout=timeout + 60)
    except subprocess.TimeoutExpired:
        return True, "it did not end"
    lines = [line for line in done.stderr.splitlines() if re.match(r"FAILED|[\w.]*(Error|Exception|Fail)\w*\b", line)]
    last = lines[-1] if lines else f"exit status {done.returncode}"
    return done.returncode != 0 and not last.startswith(("ModuleNotFoundError", "ImportError")), last
