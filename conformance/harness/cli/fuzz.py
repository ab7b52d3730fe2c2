"""The `fuzz` command."""

import os
import secrets
import shlex
import tempfile
from contextlib import suppress
from typing import Annotated

from typer import Exit, Option

from conformance.harness.cli import options
from conformance.harness.errors import UsageError


def fuzz(
    target: options.OneTarget,
    minutes: Annotated[float, Option(metavar="M", help="How long to search.")] = 5,
    shim: options.Shims = None,
    timeout: options.Timeout = None,
    device: options.Device = None,
    seed: Annotated[int | None, Option(metavar="N", help="Repeat an earlier search (default: a new one).")] = None,
    out: options.OutFolder = None,
) -> None:
    """Search drawn configurations for a failure, shrink it, and save it. Exits 1 if one was found."""
    if not minutes > 0:
        raise UsageError(f"--minutes must be above 0, not {minutes:g}.")
    storage = tempfile.TemporaryDirectory()
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = storage.name

    from conformance.harness.execution.isolation import Isolator
    from conformance.harness.planning.run import Run
    from conformance.harness.planning.settings import Settings
    from conformance.harness.results.saved_case import SavedCase
    from conformance.harness.results.terminal import plain_console
    from conformance.harness.results.text import explain, printable
    from conformance.harness.spec.catalog import DRAWN
    from conformance.harness.workflows.fuzzing import Search

    seed = secrets.randbelow(10**6) if seed is None else seed
    any_case = [f"{DRAWN}gru-uni-l1-f32"]
    settings = Settings.parse(
        target=[target], shim=shim, case=any_case, timeout=timeout, device=device, seed=seed, out=out
    )
    run, console = Run(settings), plain_console(soft_wrap=True)
    console.print(printable(f"Fuzzing {run.jobs[0].target} for {minutes:g} minutes with seed {seed}"))
    with storage, Isolator(settings.forks) as isolator, console.status("") as status, suppress(KeyboardInterrupt):
        search = Search(run.jobs[0], isolator, run.expectations)
        search.run(60 * minutes, lambda: status.update(f"{len(search.tried)} tried"))
    console.print(f"{len(search.tried)} configurations were tried; {search.known} failed in ways already known.")
    if (found := search.smallest) is None:
        console.print("No new failure was found.")
        return
    path = settings.out / f"{found.case.rpartition('/')[2]}-seed{seed}.json"
    SavedCase(case=found.case, seed=seed, target=found.target, verdict=found.verdict, message=found.message).write(path)
    console.print(explain(run.report, found))
    replay = shlex.join(
        ["rnn-conformance", "run", "--target", target, *(f"--shim={s}" for s in shim or []), "--case", str(path)]
    )
    console.print(printable(f"Saved. Replay it with: {replay}"))
    raise Exit(1)
