"""Running jobs so that a crash or a hang costs one case, and no case sees what another did."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

from conformance.harness.core.devices import AUTOLOAD
from conformance.harness.core.errors import DiskFull, HarnessError, last_lines
from conformance.harness.report.report import Result
from conformance.harness.runner.execution.jobs import Attempt, Job, Reply, Request
from conformance.harness.runner.execution.repairs import decide
from conformance.harness.system.files import PACKAGE, disk_is_full
from conformance.harness.system.processes import end_family, ending

_SUPERVISOR = "conformance.harness.runner.execution.supervisor"
_GRACE_SECONDS = 10
CASE_ENVIRONMENT = {
    # Thread pools do not survive a fork, and workers already fill the cores.
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    # No case may be served a graph that another one compiled.
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
    "TORCH_DYNAMO_AUTOMATIC_DYNAMIC_LOCAL_PGO": "0",
    "AOT_INDUCTOR_ENABLE_LINE_TABLES": "0",  # debug information takes time to write, and changes no result
    "KINETO_LOG_LEVEL": "6",  # or the profiler's lines would pass for the target's
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",  # what a target printed must survive its crash
    "PYTHONOPTIMIZE": "",  # which would drop a requirement's asserts
    "EXPECTTEST_ACCEPT": "",  # which would make every snapshot pass
}


def _chosen_cache() -> str | None:
    """The user's folder for compiled code. Importing Dynamo sets the same variable, to PyTorch's shared default."""
    folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR", "")
    default = os.path.join(tempfile.gettempdir(), "torchinductor_")
    return os.path.abspath(folder) if folder and not folder.startswith(default) else None


def inherited_variables() -> dict[str, str]:
    """For a process that finds the same modules as this one, whichever way they were found, and this very suite."""
    paths = dict.fromkeys([*map(os.path.abspath, sys.path), str(PACKAGE.parent)])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def supervisor_ended(status: int, scratch: Path) -> str:
    lines = [f"The process that supervises the cases {ending(status)}."]
    with suppress(OSError):
        lines += last_lines((scratch / "log").read_text(errors="replace"))
    return "\n".join(lines)


class Isolator:
    """The client of one supervisor, which it starts when first needed and again if it dies."""

    def __init__(self, forks: bool, folder: Path | None = None) -> None:
        self._forks, self._folder = forks, folder if folder and folder.is_dir() else None
        self._process: subprocess.Popen[str] | None = None
        self._tickets = itertools.count(1)
        self._interrupted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, job: Job) -> Result:
        """Raises `HarnessError` or `DiskFull` if the job can have no verdict."""
        return decide(job, self._attempt)

    def _attempt(self, job: Job) -> Attempt:
        try:
            reply = self._ask(Request(ticket=next(self._tickets), job=job))
        except BaseException as error:  # such as pytest-timeout's: the job still runs, and its reply would be left
            self.close()
            if isinstance(error, OSError | HarnessError) and disk_is_full(Path(tempfile.gettempdir())):
                raise DiskFull from error
            raise
        if reply.disk_full:
            raise DiskFull
        if reply.attempt is None:
            raise HarnessError(reply.broken)
        return reply.attempt

    def _ask(self, request: Request) -> Reply:
        process = self._process or self._start()
        assert process.stdin and process.stdout
        if self._interrupted:
            raise HarnessError("The run was interrupted.")
        with suppress(BrokenPipeError):
            print(request.model_dump_json(), file=process.stdin, flush=True)
        if not (line := process.stdout.readline()).endswith("\n"):
            raise HarnessError(supervisor_ended(process.wait(), self._scratch))
        reply = Reply.model_validate_json(line)
        if reply.ticket != request.ticket:
            raise HarnessError("The reply belongs to another job.")
        return reply

    def _start(self) -> "subprocess.Popen[str]":
        self._scratch = Path(tempfile.mkdtemp(prefix="rnn-conformance-"))
        variables = {
            **inherited_variables(),
            **CASE_ENVIRONMENT,
            AUTOLOAD: "0",  # a child loads the plug-ins if its job has a use for them
            "TORCHINDUCTOR_CACHE_DIR": _chosen_cache() or str(self._scratch / "inductor"),
            "HYPOTHESIS_STORAGE_DIRECTORY": str(self._scratch / "hypothesis"),
        }
        with (self._scratch / "log").open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _SUPERVISOR, "fork" if self._forks else "fresh", str(self._scratch)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=variables,
                cwd=self._folder,
                encoding="utf-8",
                start_new_session=True,
            )
        return self._process

    def interrupt(self) -> None:
        """End the running job and refuse any other, from another thread."""
        self._interrupted = True
        if process := self._process:
            process.terminate()

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:  # which closes its pipes
                end_family(process, _GRACE_SECONDS)
            shutil.rmtree(self._scratch, ignore_errors=True)
