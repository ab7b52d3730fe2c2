"""The `repro` command."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from conformance.harness.cli import options
from conformance.harness.core.errors import UsageError


def repro(
    target: options.OneTarget,
    case: Annotated[str | None, Option(metavar="ID", help="One case id, or a case file from fuzz.")] = None,
    model: Annotated[
        str | None, Option(metavar="FILE.py:FUNCTION", help="Your own model. Without --case, its first failing case.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the script.")] = Path("repro"),
    shrink: Annotated[bool, Option(help="Show the smallest case that fails in the same way.")] = True,
    minutes: Annotated[float, Option(metavar="M", help="How long to shrink, at most.")] = 5,
    shim: options.Shims = None,
    option: options.BackendOptions = None,
    seed: options.Seed = None,
    timeout: options.Timeout = None,
) -> None:
    """Write a standalone script for a bug report. Exits 1 if the script does not show the failure."""
    from conformance.harness.report.text import headline, printable
    from conformance.harness.runner.planning.settings import Settings
    from conformance.harness.workflows.repro import STEPS, write_repro

    if not case and not model:
        raise UsageError("Give --case, or a model of your own with --model.")
    if not minutes > 0:
        raise UsageError(f"--minutes must be above 0, not {minutes:g}. To keep the case as it is, give --no-shrink.")
    chosen = {"target": [target], "case": case and [case], "model": model and [model]}
    settings = Settings.parse(**chosen, shim=shim, option=option, seed=seed, timeout=timeout, out=out)
    result, same, last = write_repro(settings, 60 * minutes if shrink else 0, lambda text: print(printable(text)))
    print(headline(result))
    if result.first_wrong:
        print(*(f"  {printable(line)}" for line in result.message.splitlines() if line.startswith("first wrong")))
    print(f"Wrote {out / 'repro.py'}")
    if (header := out / STEPS / "steps.h").exists():
        print(f"Wrote each layer's arguments, and its true gates and states at each step, as .npy and as {header}")
    if same:
        print(printable(f"Run without this suite, it ends with: {last}"))
        return
    print(printable(f"Run without this suite, it does not show that failure, but ends with: {last}"))
    print("The script applies no shims, and repeats no change to the model except weight updates. In it, your")
    print("adapter can import only conformance's Target, Need, Tier and factories, and conformance.evidence.")
    raise Exit(1)
