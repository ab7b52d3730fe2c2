"""The `repro` command."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from conformance.harness.cli import options
from conformance.harness.errors import UsageError


def repro(
    target: options.OneTarget,
    case: Annotated[str, Option(metavar="ID", help="One case id, or a case file from fuzz.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder for the script.")] = Path("repro"),
    shim: options.Shims = None,
    option: options.BackendOptions = None,
    seed: options.Seed = None,
    timeout: options.Timeout = None,
) -> None:
    """Write a script, with its data, that shows a failure without this suite. Exits 1 if the script does not."""
    from conformance.harness.execution.isolation import Isolator
    from conformance.harness.planning.run import Run
    from conformance.harness.planning.settings import Settings
    from conformance.harness.results.text import headline, printable
    from conformance.harness.results.verdicts import Verdict
    from conformance.harness.targets.registry import resolve
    from conformance.harness.workflows.repro import route_of, try_script, write_script

    if out.is_dir() and any(out.iterdir()):
        raise UsageError(f"{out} is not empty, and its files could be lost. Choose another folder.")
    settings = Settings.parse(
        target=[target], case=[case], shim=shim, option=option, seed=seed, timeout=timeout, out=out
    )
    run = Run(settings)
    if len(run.jobs) != 1:
        raise UsageError(f"'{case}' selects {len(run.jobs)} cases. Give one case id.")
    route_of(resolve(target))
    with tempfile.TemporaryDirectory() as scratch, Isolator(settings.forks) as isolator:
        job = run.jobs[0].model_copy(update={"record": scratch, "controls": [], "unsupported": None})
        result = isolator.run(job)
        if result.verdict in (Verdict.PASS, Verdict.SKIPPED):
            raise UsageError(f"There is no failure to show: {headline(result)}.")
        write_script(job, result, run.report, Path(scratch))
        shutil.copytree(scratch, out, dirs_exist_ok=True, copy_function=shutil.copyfile)
    fails, last_line = try_script(out, job.timeout)
    print(f"{headline(result)}\nWrote {out / 'repro.py'}")
    if fails:
        print(printable(f"Run without this suite, it ends with: {last_line}"))
        return
    print(printable(f"Run without this suite, it does not show the failure ({last_line})."))
    print("It replays calls on an unchanged model, with an adapter that may import just our three factories.")
    raise Exit(1)
