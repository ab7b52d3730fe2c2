"""The `run` command."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from conformance.harness.cli import options


def run(
    target: options.Targets = None,
    shim: options.Shims = None,
    case: options.Cases = None,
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
    baseline: Annotated[Path | None, Option(metavar="FILE", help="Known failures to hold the run to.")] = None,
    update_baseline: Annotated[bool, Option("--update-baseline", help="Record the verdicts in that file.")] = False,
    out: options.OutFolder = None,
    pdb: Annotated[bool, Option("--pdb", help="Run in this process, and debug each failure.")] = False,
) -> None:
    """Run cases and write report.json. Exits 0 if all is as expected, 1 if not, 2 if the call or the run broke."""
    from conformance.harness.workflows.launch import launch

    flags = {
        "target": target,
        "shim": shim,
        "case": case,
        "level": level,
        "timeout": timeout,
        "device": device,
        "seed": seed,
        "isolation": isolation,
        "expectations": expectations,
        "option": option,
        "shard": shard,
        "baseline": baseline,
        "update-baseline": update_baseline or None,
        "out": out,
    }
    raise Exit(launch(flags, workers, remote=tx or [], pdb=pdb))
