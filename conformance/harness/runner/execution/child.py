"""The process that runs one case and then ends. It speaks to its watcher through files in a scratch folder."""

import faulthandler
import gc
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from conformance.harness.core.devices import AUTOLOAD
from conformance.harness.core.errors import HarnessError, UsageError
from conformance.harness.core.failure import stages
from conformance.harness.core.verdicts import Stage
from conformance.harness.runner.execution.jobs import Job, Replay, Reply
from conformance.harness.system.processes import die_first, die_with_parent
from conformance.harness.targets.routes.forms import handovers

JOB, STAGES, HANDED, OUTPUT, REPLY, TEMPORARY = "job.json", "stages", "handed", "output", "reply.json", "tmp"
_HANGING = 20  # seconds


class _StageLog:
    """Writes a line for each stage, and drops what PyTorch's exporter prints, so that the rest is the target's."""

    def __init__(self, folder: Path) -> None:
        self._log = os.open(folder / STAGES, os.O_WRONLY | os.O_APPEND)
        self._output = folder / OUTPUT
        self._kept: int | None = None

    def __call__(self, stage: Stage) -> None:
        os.write(self._log, f"{stage} {stages.step}\n".encode())
        if stage in (Stage.EXPORT, Stage.VALIDATE):
            self._kept = self._output.stat().st_size if self._kept is None else self._kept
        elif self._kept is not None:
            os.truncate(self._output, min(self._kept, self._output.stat().st_size))
            self._kept = None


def _prepare(folder: Path, job: Job) -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.setpgid(0, 0)  # a target that signals its process group must not reach the supervisor
    die_with_parent()
    die_first()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    output = os.open(folder / OUTPUT, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    gc.set_threshold(200_000)  # the process is short-lived, and tracing makes a great many small objects
    faulthandler.enable(all_threads=False)
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder / TEMPORARY)
    stages.listener = _StageLog(folder)
    handovers.listener = lambda handed: (folder / HANDED).write_bytes(pickle.dumps(handed))
    if not job.setup.sees_gpus:  # or Dynamo would spend a second on starting a GPU that is never used
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def _reply(folder: Path) -> Reply:
    job = Job.model_validate_json((folder / JOB).read_bytes())
    _prepare(folder, job)
    if isinstance(job.task, Replay):
        from conformance.harness.runner.execution.corpus_jobs import replay

        return Reply(attempt=replay(job)[0])
    from conformance.harness.pytorch import compat
    from conformance.harness.runner.execution.execute import execute
    from conformance.harness.runner.execution.needs import is_worth_it, needs_of

    if job.setup.plug_ins:
        os.environ[AUTOLOAD] = "1"
        compat.load_device_plug_ins()
    started, on_cpu, pid = time.monotonic(), time.process_time(), os.getpid()
    attempt, outcome = execute(job)
    if outcome and os.getpid() == pid and is_worth_it(job, attempt.result, time.process_time() - on_cpu):
        with _verdict_kept(folder, Reply(attempt=attempt), (job.timeout - (time.monotonic() - started)) / 2):
            attempt.result.shrunk = needs_of(job, attempt.result, outcome)
    return Reply(attempt=attempt)


@contextmanager
def _verdict_kept(folder: Path, reply: Reply, seconds: float) -> Iterator[None]:
    """Whatever the target then does, be it to print, crash or hang, that reply stands."""
    (folder / REPLY).write_text(reply.model_dump_json(), encoding="utf-8")
    stages.listener, handovers.listener = lambda stage: None, lambda handed: None
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    faulthandler.dump_traceback_later(max(min(seconds, _HANGING), 0.001), exit=True)
    with suppress(Exception):
        yield
    faulthandler.cancel_dump_traceback_later()


def main(folder: Path) -> NoReturn:
    pid = os.getpid()
    try:
        reply = _reply(folder)
    except (HarnessError, UsageError) as error:
        reply = Reply(broken=str(error))
    except BaseException:
        reply = Reply(broken=traceback.format_exc())
    try:
        if os.getpid() == pid:  # a target may have forked
            (folder / REPLY).write_text(reply.model_dump_json(), encoding="utf-8")
    finally:
        os._exit(0)  # a target's exit handlers and threads must not hold the run up


if __name__ == "__main__":
    main(Path(sys.argv[1]))
