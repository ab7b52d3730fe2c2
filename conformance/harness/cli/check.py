"""The `check` command, for `git bisect run`."""

from typing import Annotated

from typer import Context, Exit, Option

from conformance.harness.cli import options

ABORT = 255  # git stops at any status above 127


def check(
    context: Context,
    target: options.OptionalTarget = None,
    case: options.Cases = None,
    model: options.Models = None,
    script: options.Script = None,
    package: options.Package = "torch",
    build: Annotated[str | None, Option(metavar="COMMAND", help="Run this first. If it fails, exit 125.")] = None,
    old_verdict: Annotated[
        str | None, Option(metavar="V", help="The old commit's verdict, which exits 0 (default pass).")
    ] = None,
    new_verdict: Annotated[
        str | None, Option(metavar="V", help="The new commit's verdict, which exits 1 (default: any failure).")
    ] = None,
    shim: options.Shims = None,
    option: options.BackendOptions = None,
    level: options.LevelName = None,
    device: options.Device = None,
    seed: options.Seed = None,
    timeout: options.Timeout = None,
    workers: options.Workers = "auto",
) -> None:
    """Test the installed build, for git bisect run. Exits 0: pass, 1: failure, 125: cannot test, 255: bad options."""
    from conformance.harness.bisect.checking import Sides, check_here
    from conformance.harness.bisect.question import Question

    question = Question.from_options(context.params).checked()
    status, words = check_here(question, Sides.parse(old_verdict, new_verdict), build, workers)
    print(words)
    raise Exit(status)
