"""The `bisect` command."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from conformance.harness.cli import options
from conformance.harness.errors import DiskFull, UsageError, says_disk_is_full


def bisect(
    target: options.OptionalTarget = None,
    case: options.Cases = None,
    old: Annotated[str | None, Option(metavar="A", help="The earlier end: a date or a version.")] = None,
    new: Annotated[str | None, Option(metavar="B", help="The later end: a date or a version.")] = None,
    script: options.Script = None,
    package: options.Package = "torch",
    index_url: Annotated[str | None, Option(metavar="URL", help="An index or a mirror to take builds from.")] = None,
    variant: Annotated[str | None, Option(metavar="V", help="cpu (the default), cu128, rocm6.4, xpu, ...")] = None,
    wheel_dir: Annotated[Path | None, Option(metavar="DIR", help="A folder of wheels to take builds from.")] = None,
    python: Annotated[list[str] | None, Option(metavar="EXE", help="An interpreter with a build. Repeatable.")] = None,
    shim: options.Shims = None,
    option: options.BackendOptions = None,
    level: options.LevelName = None,
    device: options.Device = None,
    seed: options.Seed = None,
    timeout: options.Timeout = None,
    workers: options.Workers = "auto",
    repeats: Annotated[int, Option(metavar="N", min=1, help="How often to probe the boundary again.")] = 1,
    cache_dir: Annotated[
        Path | None, Option(metavar="DIR", envvar="RNN_CONFORMANCE_CACHE", help="For downloads and verdicts.")
    ] = None,
    cache_limit: Annotated[str, Option(metavar="SIZE", help="The most that cached downloads may take.")] = "10GB",
    refresh: Annotated[bool, Option("--refresh", help="Ignore cached verdicts.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the builds and the likely steps, and stop.")] = False,
    out: options.OutFolder = None,
) -> None:
    """Find the build at which a verdict changed. Exits 0 with an answer, and 1 if the verdict is flaky."""
    from conformance.harness.execution.scheduler import worker_count
    from conformance.harness.files import ensure_writable, write_atomically
    from conformance.harness.results.terminal import plain_console
    from conformance.harness.workflows.bisect import telling
    from conformance.harness.workflows.bisect.bisection import bisect_range
    from conformance.harness.workflows.bisect.cache import Cache
    from conformance.harness.workflows.bisect.network import Network, redacted
    from conformance.harness.workflows.bisect.question import Question
    from conformance.harness.workflows.bisect.sources import Source, find_range

    question = Question(
        package=package,
        target=target,
        cases=case or [],
        script=script,
        shims=shim or [],
        options=option or [],
        level=level,
        device=device,
        seed=seed,
        timeout=timeout,
    )
    if target or case or script or not dry_run:
        question.checked()
    cache, network, folder = Cache(cache_dir, cache_limit), Network(), out or Path("rnn-results")
    console, log = plain_console(soft_wrap=True), plain_console(soft_wrap=True, stderr=True)
    worker_count(workers)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        found = find_range(Source(package, index_url, variant, wheel_dir, python or []), old, new, network)
        if dry_run:
            console.print(telling.dry_run(found, repeats))
            return
        ensure_writable(folder / "bisect.json")
        log.print(telling.outlook(found, repeats))
        answer = bisect_range(question, found, network, cache, log, workers=workers, repeats=repeats, refresh=refresh)
        console.print(f"\n{telling.terminal(answer)}")
        write_atomically(folder / "bisect.json", answer.model_dump_json(indent=1) + "\n")
        write_atomically(folder / "bisect.md", telling.markdown(answer))
    except KeyboardInterrupt:
        raise UsageError("Interrupted. The same command resumes from the verdicts so far.") from None
    except (OSError, UsageError) as error:
        if isinstance(error, DiskFull) or says_disk_is_full(str(error)):
            raise UsageError(
                f"The disk is full. Free some space, lower --cache-limit, or move --cache-dir (now {cache.folder}) to "
                "another disk. The same command then resumes from the verdicts so far."
            ) from None
        raise UsageError(redacted(str(error))) from None
    finally:
        signal.signal(signal.SIGTERM, previous)
    console.print(f"Wrote bisect.json and bisect.md in {folder}.")
    raise Exit(int(answer.flaky))
