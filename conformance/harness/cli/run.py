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
    isolation: Annotated[
        str | None, Option(metavar="MODE", help="fork, or fresh for a new interpreter per case.")
    ] = None,
    expectations: Annotated[
        Path | None, Option(metavar="PATH", help="A file or folder of expectations to use in place of ours.")
    ] = None,
    option: options.BackendOptions = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run only the I-th of N parts of equal cost.")] = None,
    tx: Annotated[list[str] | None, Option(metavar="SPEC", help="A remote xdist worker. Repeatable.")] = None,
    baseline: options.Baseline = None,
    update_baseline: options.UpdateBaseline = False,
    corpus: Annotated[Path | None, Option(metavar="DIR", help="Replay these files, with no export.")] = None,
    out: options.OutFolder = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the unfinished run in --out.")] = False,
    pdb: Annotated[bool, Option("--pdb", help="Run in this process, and debug each failure.")] = False,
) -> None:
    """Run cases and write report.json. Exits 0 if all is as expected, 1 if not, 2 if the call or the run broke."""
    from conformance.harness.planning.settings import Settings
    from conformance.harness.workflows.run import run_suite

    settings = Settings.parse(**{name: context.params.get(name) for name in Settings.model_fields})
    raise Exit(run_suite(settings, workers, remote=tx or [], pdb=pdb))
