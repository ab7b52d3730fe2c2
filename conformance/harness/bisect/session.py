"""The `bisect` command from start to end: the range, the search, and the files of the answer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from conformance.harness.bisect import render
from conformance.harness.bisect.answer import Answer
from conformance.harness.bisect.bisection import Bisection
from conformance.harness.bisect.cache import Cache
from conformance.harness.bisect.disk import from_full_disk
from conformance.harness.bisect.downloads import Downloads
from conformance.harness.bisect.environments import Environments
from conformance.harness.bisect.installer import Installer
from conformance.harness.bisect.network import Network, Outage, redacted
from conformance.harness.bisect.prober import Prober
from conformance.harness.bisect.question import Question
from conformance.harness.bisect.sources import Source, find_range
from conformance.harness.core.errors import UsageError
from conformance.harness.report.terminal import plain_console
from conformance.harness.runner.execution.scheduler import worker_count
from conformance.harness.system.files import ensure_writable, sole_writer, write_atomically
from conformance.harness.system.processes import interruptible

_RESUME = "Run the same command again: it resumes where it stopped."


def bisect_builds(
    question: Question,
    source: Source,
    ends: tuple[str | None, str | None],
    cache: Cache,
    out: Path,
    *,
    workers: str,
    repeats: int,
    refresh: bool,
    dry_run: bool,
) -> int:
    """The exit status: 1 if the verdict is flaky."""
    if question.target or question.cases or question.models or question.script or not dry_run:
        question.checked()
    worker_count(workers)
    console, log = plain_console(soft_wrap=True), plain_console(soft_wrap=True, stderr=True)
    network = Network(log.print)
    with _resumable(cache), interruptible(), ExitStack() as held:
        found = find_range(source, *ends, network)
        if dry_run:
            console.print(render.dry_run(found, repeats))
            return 0
        ensure_writable(out / "bisect.json")
        held.enter_context(sole_writer(out, bisect=Answer))
        log.print(render.outlook(found, repeats))
        with cache.scratch() as scratch:
            downloads = Downloads(network, cache, log)
            installer = Installer(found, network, downloads, cache, scratch)
            environments = Environments(question.package, downloads, installer, scratch)
            prober = Prober(question, environments, cache, scratch, log, workers)
            if refresh:
                prober.forget()
            answer = Bisection(question, found, prober).run(repeats)
        console.print(f"\n{render.terminal(answer)}")
        write_atomically(out / "bisect.json", answer.model_dump_json(indent=1) + "\n")
        write_atomically(out / "bisect.md", render.markdown(answer))
    console.print(f"Wrote bisect.json and bisect.md in {out}.")
    return int(answer.flaky)


@contextmanager
def _resumable(cache: Cache) -> Iterator[None]:
    """Whatever stops a search becomes one message, without credentials."""
    try:
        yield
    except KeyboardInterrupt:
        raise UsageError(f"Interrupted. {_RESUME}") from None
    except (OSError, UsageError) as error:
        if from_full_disk(error):
            raise UsageError(
                f"The disk is full. Free some space, lower --cache-limit, or move --cache-dir (now {cache.folder}) to "
                f"another disk. {_RESUME}"
            ) from None
        raise UsageError(redacted(f"{error} {_RESUME}" if isinstance(error, Outage) else str(error))) from None
