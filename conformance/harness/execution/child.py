"""The process that runs one case and then ends. It speaks to its supervisor through files in a scratch folder."""

import errno
import faulthandler
import gc
import os
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NoReturn

from conformance.harness.errors import DiskFull
from conformance.harness.execution.jobs import Job, Reply
from conformance.harness.processes import die_first, die_with_parent
from conformance.harness.results.outcome import stages

JOB, STAGES, OUTPUT, REPLY = "job.json", "stages", "output", "reply.json"


def _prepare(folder: Path) -> None:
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
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
    log = os.open(folder / STAGES, os.O_WRONLY | os.O_APPEND)
    stages.listener = lambda stage: os.write(log, f"{stage}\n".encode())


def main(folder: Path) -> NoReturn:
    try:
        _prepare(folder)
        from conformance.harness.execution.execute import execute

        reply = Reply(result=execute(Job.model_validate_json((folder / JOB).read_bytes()))[0])
    except DiskFull as error:
        reply = Reply(broken=f"{error} ({os.strerror(errno.ENOSPC)})")
    except BaseException:
        reply = Reply(broken=traceback.format_exc())
    try:
        (folder / REPLY).write_text(reply.model_dump_json(), encoding="utf-8")
    finally:
        os._exit(0)  # a target's exit handlers and threads must not hold the run up


if __name__ == "__main__":
    main(Path(sys.argv[1]))
