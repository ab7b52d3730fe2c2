"""The `bisect` command."""

from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from conformance.harness.cli import options


def bisect(
    context: Context,
    target: options.OptionalTarget = None,
    case: options.Cases = None,
    model: options.Models = None,
    old: Annotated[str | None, Option(metavar="A", help="The oldest build to test: a date or a version.")] = None,
    new: Annotated[str | None, Option(metavar="B", help="The newest build to test: a date or a version.")] = None,
    script: options.Script = None,
    package: options.Package = "torch",
    index_url: Annotated[str | None, Option(metavar="URL", help="Take builds from this package index.")] = None,
    variant: Annotated[str | None, Option(metavar="V", help="cpu (the default), cu132, rocm7.14, xpu, ...")] = None,
    wheel_dir: Annotated[Path | None, Option(metavar="DIR", help="Take builds from this folder of wheels.")] = None,
    python: Annotated[list[str] | None, Option(metavar="EXE", help="A Python that has a build. Repeatable.")] = None,
    shim: options.Shims = None,
    option: options.BackendOptions = None,
    level: options.LevelName = None,
    device: options.Device = None,
    seed: options.Seed = None,
    timeout: options.Timeout = None,
    workers: options.Workers = "auto",
    repeats: Annotated[int, Option(metavar="N", min=1, help="How often to confirm the answer.")] = 1,
    cache_dir: Annotated[
        Path | None, Option(metavar="DIR", envvar="RNN_CONFORMANCE_CACHE", help="Keeps downloads and verdicts.")
    ] = None,
    cache_limit: Annotated[str, Option(metavar="SIZE", help="The most disk space for downloads.")] = "10GB",
    refresh: Annotated[bool, Option("--refresh", help="Ignore cached verdicts.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the builds and the likely steps, and stop.")] = False,
    out: options.OutFolder = None,
) -> None:
    """Find the build that broke or fixed a case. Exits 0 with an answer, and 1 if the case is flaky."""
    from conformance.harness.bisect.cache import Cache
    from conformance.harness.bisect.question import Question
    from conformance.harness.bisect.session import bisect_builds
    from conformance.harness.bisect.sources import Source

    status = bisect_builds(
        Question.from_options(context.params),
        Source(package, index_url, variant, wheel_dir, python or []),
        (old, new),
        Cache(cache_dir, cache_limit),
        out or Path("rnn-results"),
        workers=workers,
        repeats=repeats,
        refresh=refresh,
        dry_run=dry_run,
    )
    raise Exit(status)
