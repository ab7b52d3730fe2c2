"""Running jobs so that a crash or a hang costs one case, and no case sees what another did."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from conformance.harness.execution.blame import with_blame
from conformance.harness.execution.jobs import HarnessError, Job, Reply
from conformance.harness.files import PACKAGE
from conformance.harness.processes import kill_all, session_members
from conformance.harness.results.report import Result
from conformance.harness.results.verdicts import Stage, Verdict

_SUPERVISOR = "conformance.harness.execution.supervisor"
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
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONHASHSEED": "0",
}


def _chosen_cache() -> str | None:
    """The user's folder for compiled code. Importing Dynamo sets the same variable, to PyTorch's shared default."""
    folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR", "")
    default = os.path.join(tempfile.gettempdir(), "torchinductor_")
    return os.path.abspath(folder) if folder and not folder.startswith(default) else None


class Isolator:
    """The client of one supervisor, which it starts when first needed and again if it dies."""

    def __init__(self, forks: bool, folder: Path | None = None) -> None:
        self._forks, self._folder = forks, folder if folder and folder.is_dir() else None
        self._process: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, job: Job) -> Result:
        if job.unavailable:
            return job.result(Verdict.SKIPPED, Stage.CAPTURE, job.unavailable)
        if job.unsupported:
            return job.result(Verdict.ERROR, Stage.LOWER, job.unsupported)
        return with_blame(job, self._isolated)

    def _isolated(self, job: Job) -> Result:
        process = self._process or self._start()
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            print(job.model_dump_json(), file=process.stdin, flush=True)
        if not (line := process.stdout.readline()):
            log = ""
            with suppress(OSError):
                log = (self._scratch / "log").read_text(errors="replace")[-2000:]
            self.close()
            raise HarnessError(f"The process that supervises the cases ended with status {process.returncode}.\n{log}")
        reply = Reply.model_validate_json(line)
        if reply.result is None:
            raise HarnessError(reply.broken)
        return reply.result

    def _start(self) -> "subprocess.Popen[str]":
        self._scratch = Path(tempfile.mkdtemp(prefix="rnn-conformance-"))
        environment = {**os.environ, **CASE_ENVIRONMENT}
        environment["TORCHINDUCTOR_CACHE_DIR"] = _chosen_cache() or str(self._scratch / "inductor")
        environment["HYPOTHESIS_STORAGE_DIRECTORY"] = str(self._scratch / "hypothesis")
        # The same modules as here, whichever way they were found, with this very copy of the suite.
        paths = [os.path.abspath(path) for path in sys.path]
        environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([*paths, str(PACKAGE.parent)]))
        mode = "fork" if self._forks else "fresh"
        with (self._scratch / "log").open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", _SUPERVISOR, mode, str(self._scratch)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                cwd=self._folder,
                encoding="utf-8",
                start_new_session=True,
            )
        return self._process

    def interrupt(self) -> None:
        """End the running job, from another thread."""
        if process := self._process:
            process.terminate()

    def close(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        family = []
        with suppress(psutil.Error):
            family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        try:
            process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()
        kill_all(family + session_members(process.pid))
        shutil.rmtree(self._scratch, ignore_errors=True)
