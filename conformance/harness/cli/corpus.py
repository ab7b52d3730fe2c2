"""The `corpus` and `judge` commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from conformance.harness.cli import options
from conformance.harness.core.errors import UsageError


class Exporter(StrEnum):
    DYNAMO = "dynamo"
    LEGACY = "legacy"


def corpus(
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, or an earlier corpus to replace.")],
    exporter: Annotated[Exporter, Option(case_sensitive=False, help="PyTorch's ONNX exporter.")] = Exporter.DYNAMO,
    opset: Annotated[int | None, Option(metavar="N", min=1, help="The ONNX opset (default: the exporter's).")] = None,
    shim: options.Shims = None,
    case: options.Cases = None,
    model: options.Models = None,
    profile: options.Profiles = None,
    level: options.LevelName = None,
    workers: options.Workers = "auto",
    timeout: options.Timeout = None,
    seed: options.Seed = None,
    resume: Annotated[bool, Option("--resume", help="Keep the cases that DIR or a stopped run has, and add.")] = False,
) -> None:
    """Export the cases as ONNX files, to run without torch. The layout is that of ONNX's backend tests."""
    from conformance.harness.report.text import printable
    from conformance.harness.runner.planning.settings import Settings
    from conformance.harness.workflows.corpus import write_corpus

    chosen = {"case": case, "model": model, "profile": profile, "level": level}
    settings = Settings.parse(out=out, shim=shim, timeout=timeout, seed=seed, resume=resume, **chosen)
    manifest = write_corpus(settings, exporter.value, opset, workers)
    left_out = f"{len(manifest.left_out)} are left out, each with its reason in the manifest"
    repaired = sum(entry.repaired for entry in manifest.cases)
    print(printable(f"{len(manifest.cases)} cases are in {out}, {repaired} with a repaired file. {left_out}."))


def judge(
    source: Annotated[Path, Argument(metavar="CORPUS", help="The folder that `corpus` wrote.")],
    results: Annotated[Path, Argument(metavar="RESULTS", help="The outputs, in a folder of the same layout.")],
    name: Annotated[str, Option("--name", metavar="NAME", help="The runtime's name in the report.")],
    case: options.Cases = None,
    profile: options.Profiles = None,
    level: options.LevelName = None,
    workers: options.Workers = "auto",
    baseline: options.Baseline = None,
    update_baseline: options.UpdateBaseline = False,
    out: options.OutFolder = None,
) -> None:
    """Check outputs that a device computed from a corpus. Writes report.json, and exits as `run` does."""
    from conformance.harness.runner.planning.settings import Settings
    from conformance.harness.workflows.run import run_suite

    if not name.strip():
        raise UsageError("--name is empty.")
    chosen = {"case": case, "profile": profile, "level": level, "baseline": baseline, "out": out}
    settings = Settings.parse(corpus=source, supplied=results, target=[name], update_baseline=update_baseline, **chosen)
    raise Exit(run_suite(settings, workers))
