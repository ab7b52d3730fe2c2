"""A warm process that gives each job a child of its own, and watches that child.

It reads jobs from standard input and writes replies to standard output, one JSON line each. It never runs a case,
a backward pass or a vendor's code itself, so every child starts from the same clean state.
"""

import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from conformance import shims
from conformance.harness.execution import child
from conformance.harness.execution.jobs import Job, Reply
from conformance.harness.processes import adopt_orphans, ending, gather_pages, kill_all
from conformance.harness.results.verdicts import Stage, Verdict

_TICK = 0.1
_START_UP_SECONDS = 600  # for imports, before the case's own time limit starts to run
_OUTPUT_BYTES = 2**20
_CRASH_LINES = 4


def _kill_descendants() -> None:
    """Until none is left, since a process may start another while it is being found."""
    while _has_children() and (descendants := psutil.Process().children(recursive=True)):
        kill_all(descendants)


def _has_children() -> bool:
    """A quick look that spares reading the whole process table after every case."""
    if sys.platform == "linux":
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return True


class Supervisor:
    def __init__(self, forks: bool, scratch: Path, pipes: list[IO[str]]) -> None:
        self._forks, self._scratch, self._pipes = forks, scratch, pipes
        self._client = psutil.Process().parent()
        self._warm: set[tuple[str | None, bool]] = set()

    def run(self, job: Job) -> Reply:
        if self._forks and (job.warm_up, bool(job.shims)) not in self._warm:
            self._warm.add((job.warm_up, bool(job.shims)))
            warm_up(job)
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            (folder / child.JOB).write_text(job.model_dump_json(), encoding="utf-8")
            (folder / child.STAGES).touch()
            (folder / child.OUTPUT).touch()
            return self._watch(job, self._start(folder), folder)
        finally:
            _kill_descendants()
            shutil.rmtree(folder, ignore_errors=True)

    def _start(self, folder: Path) -> psutil.Process:
        if not self._forks:
            return psutil.Popen([sys.executable, "-P", "-m", child.__name__, str(folder)], stdin=subprocess.DEVNULL)
        if pid := os.fork():
            return psutil.Process(pid)
        for pipe in self._pipes:
            os.close(pipe.fileno())
        child.main(folder)

    def _watch(self, job: Job, process: psutil.Process, folder: Path) -> Reply:
        started, running = time.monotonic(), False
        while True:
            with suppress(psutil.TimeoutExpired):
                status = process.wait(_TICK)
                return _reply(job, folder, status, time.monotonic() - started)
            if self._client is None or not self._client.is_running() or os.getppid() != self._client.pid:
                raise SystemExit
            if (folder / child.OUTPUT).stat().st_size > _OUTPUT_BYTES:
                os.truncate(folder / child.OUTPUT, 0)
            if not running and (folder / child.STAGES).stat().st_size:
                started, running = time.monotonic(), True
            seconds = time.monotonic() - started
            if seconds > (job.timeout if running else _START_UP_SECONDS):
                message = f"no result within the limit of {job.timeout:g} s"
                return Reply(result=job.result(Verdict.TIMEOUT, _last_stage(folder), message, seconds))


def warm_up(job: Job) -> None:
    """Import and exercise what the target needs. If that fails, the case will meet the same failure and report it."""
    gc.disable()  # imports make a great many objects, and next to no garbage
    import torch

    from conformance.harness import compat
    from conformance.harness.execution import execute  # noqa: F401
    from conformance.harness.spec.catalog import catalog
    from conformance.harness.spec.strategies import configs, sample
    from conformance.harness.targets.registry import BUILTIN

    catalog()
    sample(configs(), 1, entropy=0)
    if job.warm_up:
        with suppress(Exception), torch.no_grad():
            BUILTIN[job.warm_up].warm_up()
        torch.compiler.reset()
        compat.prepare_for_forks()
    if job.shims:
        with suppress(Exception), shims.applied("all"):  # only to import ours; they are off again before any fork
            pass
    gc.collect()
    gc.freeze()  # or a collection in the child would copy every page that it visits
    gc.enable()
    gather_pages()


def _last_stage(folder: Path) -> Stage:
    reached = (folder / child.STAGES).read_text().split()
    return Stage(reached[-1]) if reached else Stage.CAPTURE


def _reply(job: Job, folder: Path, status: int, seconds: float) -> Reply:
    if (folder / child.REPLY).exists():
        try:
            return Reply.model_validate_json((folder / child.REPLY).read_bytes())
        except ValueError:
            return Reply(broken=f"The result could not be written to {folder}. Is the disk full?")
    output = (folder / child.OUTPUT).read_bytes()[-_OUTPUT_BYTES:].decode(errors="replace")
    before, marker, after = output.rpartition("Fatal Python error")
    lines = [*before.strip().splitlines()[-1:], *(marker + after).splitlines()] if marker else after.splitlines()[-3:]
    details = [line.strip()[:200] for line in lines if line.strip()][:_CRASH_LINES]
    message = "\n".join([f"the process {ending(status)}", *details])
    return Reply(result=job.result(Verdict.CRASH, _last_stage(folder), message, seconds))


def serve(forks: bool, scratch: Path) -> None:
    requests, replies = (os.fdopen(os.dup(fd), mode, encoding="utf-8") for fd, mode in ((0, "r"), (1, "w")))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    adopt_orphans()
    supervisor = Supervisor(forks, scratch, [requests, replies])
    try:
        for line in requests:
            try:
                reply = supervisor.run(Job.model_validate_json(line))
            except Exception:
                reply = Reply(broken=traceback.format_exc())
            print(reply.model_dump_json(), file=replies, flush=True)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_descendants()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1] == "fork", Path(sys.argv[2]))
