"""Giving one job a child process, and telling how that child ended."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from conformance.harness.core.errors import last_lines
from conformance.harness.core.failure import Failure, Kind
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.runner.execution import child
from conformance.harness.runner.execution.jobs import Attempt, Job, Reply
from conformance.harness.system.files import disk_is_full
from conformance.harness.system.processes import ending, kill_descendants

_TICK = 0.1
_START_UP_SECONDS = 600  # for imports, before the case's own time limit starts to run
_OUTPUT_BYTES, _TAIL_BYTES = 2**20, 2**13
_PRINTED_LINES, _TRACE_LINES = 5, 3
_FATAL = "Fatal Python error"


def run_in_child(job: Job, scratch: Path, fork: Callable[[], int] | None, on_tick: Callable[[], None]) -> Reply:
    """Without `fork`, the child is a new interpreter. A failure on a full disk tells nothing about the target."""
    folder = None
    try:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        (folder / child.JOB).write_text(job.model_dump_json(), encoding="utf-8")
        (folder / child.STAGES).touch()
        (folder / child.OUTPUT).touch()
        (folder / child.TEMPORARY).mkdir()
        reply = _watch(job, _start(folder, fork), folder, on_tick)
        failed = reply.attempt is None or reply.attempt.result.verdict in (Verdict.ERROR, Verdict.CRASH)
        return Reply(disk_full=True) if failed and _disk_is_full(scratch) else reply
    except OSError:
        if _disk_is_full(scratch):
            return Reply(disk_full=True)
        raise
    finally:
        kill_descendants()
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def _disk_is_full(scratch: Path) -> bool:
    return disk_is_full(scratch, Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]))


def _start(folder: Path, fork: Callable[[], int] | None) -> psutil.Process:
    if fork is None:
        return psutil.Popen([sys.executable, "-P", "-m", child.__name__, str(folder)], stdin=subprocess.DEVNULL)
    if pid := fork():
        return psutil.Process(pid)
    child.main(folder)


def _watch(job: Job, process: psutil.Process, folder: Path, on_tick: Callable[[], None]) -> Reply:
    started, running = time.monotonic(), False
    while True:
        with suppress(psutil.TimeoutExpired):
            status = process.wait(_TICK)
            break
        on_tick()
        if (folder / child.OUTPUT).stat().st_size > _OUTPUT_BYTES:
            (folder / child.OUTPUT).write_bytes(_tail(folder))
        if not running and (folder / child.STAGES).stat().st_size:
            started, running = time.monotonic(), True
        if time.monotonic() - started > (job.timeout if running else _START_UP_SECONDS):
            status = None
            break
    return _reply(job, folder, status, time.monotonic() - started)


def _tail(folder: Path) -> bytes:
    with (folder / child.OUTPUT).open("rb") as output:
        output.seek(max(output.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return output.read(_TAIL_BYTES)


def _reply(job: Job, folder: Path, status: int | None, seconds: float) -> Reply:
    """`status` is None if the child overran."""
    reached = [line.split() for line in (folder / child.STAGES).read_text().splitlines()] or [[Stage.CAPTURE, "0"]]
    stage, step = Stage(reached[-1][0]), int(reached[-1][1])
    output, fatal, trace = _tail(folder).decode(errors="replace").partition(_FATAL)
    printed = last_lines(output, _PRINTED_LINES)
    if status is None:
        message = f"no result within the limit of {job.timeout:g} s"
        attempt = Attempt(result=job.result(Failure(Kind.TIMEOUT, stage, message, step=step), seconds))
    elif (folder / child.REPLY).exists():
        try:
            reply = Reply.model_validate_json((folder / child.REPLY).read_bytes())
        except ValueError:
            return Reply(broken=f"The result could not be written to {folder}.")
        if reply.attempt is None:
            return reply
        attempt = reply.attempt
    else:
        details = [] if job.setup.vendor else printed[-1:] if fatal else printed
        details += last_lines(fatal + trace, _TAIL_BYTES)[:_TRACE_LINES]
        message = "\n".join([f"the process {ending(status)}", *details])
        attempt = Attempt(result=job.result(Failure(Kind.CRASH, stage, message, step=step), seconds))
    with suppress(FileNotFoundError, EOFError):
        attempt = attempt.after(pickle.loads((folder / child.HANDED).read_bytes()))
    attempt.target_ran = any(name in (Stage.LOWER, Stage.RUN) for name, _ in reached)
    if job.setup.vendor and attempt.result.verdict.counts_against and stage not in (Stage.EXPORT, Stage.VALIDATE):
        attempt.printed = printed
    return Reply(attempt=attempt)
