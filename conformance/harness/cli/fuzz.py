"""The `fuzz` command."""

import secrets
from typing import Annotated

from typer import Exit, Option

from conformance.harness.cli import options
from conformance.harness.core.errors import UsageError


def fuzz(
    target: options.OneTarget,
    minutes: Annotated[float, Option(metavar="M", help="How long to search.")] = 5,
    shim: options.Shims = None,
    option: options.BackendOptions = None,
    timeout: options.Timeout = None,
    device: options.Device = None,
    seed: Annotated[int | None, Option(metavar="N", help="Repeat the search with this seed (default: random).")] = None,
    out: options.OutFolder = None,
) -> None:
    """Test random RNN programs until one fails. Shrinks it, saves it as a case file, and exits 1."""
    if not minutes > 0:
        raise UsageError(f"--minutes must be above 0, not {minutes:g}.")
    from conformance.harness.runner.planning.settings import Settings
    from conformance.harness.workflows.fuzzing import fuzz_target

    seed = secrets.randbelow(10**6) if seed is None else seed
    chosen = {"target": [target], "shim": shim, "option": option, "device": device}
    settings = Settings.parse(**chosen, timeout=timeout, seed=seed, out=out)
    raise Exit(int(fuzz_target(settings, minutes)))
