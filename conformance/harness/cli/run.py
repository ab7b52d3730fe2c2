"""The `run` command."""

from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from conformance.harness.cli import options


def run(
    context: Context,
    target: options.Targets = None,
    shim: options.Shims = None,
    case: options.Cases = None,
    model: options.Models = None,
    profile: options.Profiles = None,
    level: options.LevelName = None,
    workers: options.Workers = "auto",
    timeout: options.Timeout = None,
    device: options.Device = None,
    seed: options.Seed = None,
    isolation: Annotated[str | None, Option(metavar="MODE", help="fork, or fresh for a new Python per case.")] = None,
    expectations: Annotated[
        Path | None,
        Option(metavar="PATH", help="Replace the built-in known failures."),
    ] = None,
    option: options.BackendOptions = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Split the run into N parts, and run only part I.")] = None,
    tx: Annotated[list[str] | None, Option(metavar="SPEC", help="A remote pytest-xdist worker. Repeatable.")] = None,
    baseline: options.Baseline = None,
    update_baseline: options.UpdateBaseline = False,
    corpus: Annotated[Path | None, Option(metavar="DIR", help="Run the ONNX files that `corpus` wrote.")] = None,
    out: options.OutFolder = None,
    resume: Annotated[bool, Option("--resume", help="Continue the unfinished run in --out.")] = False,
    pdb: Annotated[bool, Option("--pdb", help="Open the debugger at each failure.")] = False,
) -> None:
    """Test compilers or runtimes, and write report.json. Exits 1 on an unexpected verdict, and 2 if the run broke."""
    from conformance.harness.runner.planning.settings import Settings
    from conformance.harness.workflows.run import run_suite

    settings = Settings.parse(**{name: context.params.get(name) for name in Settings.model_fields})
    raise Exit(run_suite(settings, workers, remote=tx or [], pdb=pdb))
