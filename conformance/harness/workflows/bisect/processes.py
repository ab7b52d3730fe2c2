"""Starting the processes of a probe, and leaving none behind."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from conformance.harness.errors import Unavailable
from conformance.harness.processes import die_with_parent, ending, kill_all, session_members
from conformance.harness.workflows.bisect.cache import digest
from conformance.harness.workflows.bisect.disk import from_full_disk, stop_if_full

INSIDE = Path(__file__).with_name("inside.py")
IMPORT_SECONDS = 600
_OUTPUT_BYTES = 2**20
_TAIL_LINES = 4


@dataclass
class Finished:
    status: int | None  # None if it overran
    output: str

    @property
    def tail(self) -> str:
        return "\n".join([line.strip()[:300] for line in self.output.splitlines() if line.strip()][-_TAIL_LINES:])

    @property
    def ending(self) -> str:
        return "overran its time limit" if self.status is None else ending(self.status)


def run(command: Sequence[str], environment: Mapping[str, str], timeout: float | None = None) -> Finished:
    """Keeps the end of the output."""
    deadline, status = time.monotonic() + (timeout or float("inf")), None
    with tempfile.TemporaryFile("ab+") as log:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
            preexec_fn=die_with_parent if os.name == "posix" else None,
        )
        try:
            while status is None and time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    status = process.wait(0.2)
                if status is None and log.seek(0, os.SEEK_END) > 16 * _OUTPUT_BYTES:
                    log.truncate(0)
        finally:
            _end(process)
        log.seek(max(log.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
        return Finished(status, log.read().decode(errors="replace"))


def _end(process: "subprocess.Popen[bytes]") -> None:
    family = []
    if process.poll() is None:
        with suppress(psutil.Error):
            family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
    kill_all(family + session_members(process.pid))


def own_variables(scratch: Path, python: str) -> dict[str, str]:
    """For a process that must not share a compile cache with another build, nor write into an installation."""
    (scratch / "tmp").mkdir(exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    return {
        **inherited,
        "PATH": os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", os.defpath)]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "TMPDIR": str(scratch / "tmp"),  # Inductor keeps its precompiled headers there, whatever its cache folder
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "TRITON_CACHE_DIR": str(scratch / "triton"),
        "TORCH_EXTENSIONS_DIR": str(scratch / "extensions"),
    }


def ask(python: str, request: dict[str, Any], variables: Mapping[str, str], scratch: Path) -> dict[str, Any]:
    """What inside.py replies in that interpreter."""
    asked, replied = scratch / "request.json", scratch / "reply.json"
    asked.write_text(json.dumps(request), encoding="utf-8")
    try:
        # Each case has a time limit of its own.
        limit = None if request.get("question") else IMPORT_SECONDS
        finished = run([python, str(INSIDE), str(asked), str(replied)], variables, limit)
    except OSError as error:
        if from_full_disk(error):
            raise
        raise Unavailable(f"its interpreter does not start: {error.strerror}") from error
    try:
        return json.loads(replied.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        stop_if_full(scratch)
        raise Unavailable(f"it does not import: the process {finished.ending}\n{finished.tail}".strip()) from None


@dataclass(frozen=True)
class Survey:
    version: str | None = None
    abi: str | None = None
    stamp: str = ""


@cache
def survey(python: str, package: str) -> Survey:
    with tempfile.TemporaryDirectory() as folder, suppress(Unavailable):
        scratch = Path(folder)
        facts = ask(python, {"package": package, "survey": True}, own_variables(scratch, python), scratch)
        return Survey(facts["version"], facts["abi"], digest(facts["stamp"]))
    return Survey()
