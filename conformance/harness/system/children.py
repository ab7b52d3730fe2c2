"""Running a command in a process of its own, and leaving nothing of it behind."""

import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from conformance.harness.core.errors import last_lines
from conformance.harness.system.processes import die_with_parent, end_family, ending

_OUTPUT_BYTES = 2**20


@dataclass(frozen=True)
class Finished:
    status: int | None  # None if it overran
    output: str  # the end of what it printed, on both streams

    @property
    def tail(self) -> str:
        return "\n".join(last_lines(self.output))

    @property
    def ending(self) -> str:
        return "overran its time limit" if self.status is None else ending(self.status)


@dataclass(frozen=True)
class Child:
    process: "subprocess.Popen[bytes]"
    log: IO[bytes]

    def output(self) -> str:
        self.log.seek(max(self.log.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
        return self.log.read().decode(errors="replace")

    def wait(self, overran: Callable[[], bool]) -> Finished:
        while not overran():
            with suppress(subprocess.TimeoutExpired):
                return Finished(self.process.wait(0.2), self.output())
            if self.log.seek(0, os.SEEK_END) > 16 * _OUTPUT_BYTES:  # endless printing must not fill the disk
                self.log.truncate(0)
        return Finished(None, self.output())


@contextmanager
def start_child(command: Sequence[str], *, grace: float = 0, **options: Any) -> Iterator[Child]:
    """The command runs in a new session, with no terminal to prompt at. It and all it started end with the block.

    `options` are Popen's. With `grace`, the processes get that many seconds to end by themselves.
    """
    with tempfile.TemporaryFile("ab+") as log:
        options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options}
        tie = die_with_parent if os.name == "posix" else None
        with subprocess.Popen(command, start_new_session=True, preexec_fn=tie, **options) as process:
            try:
                yield Child(process, log)
            finally:
                end_family(process, grace)


def run_child(
    command: Sequence[str], *, env: Mapping[str, str], timeout: float | None = None, **options: Any
) -> Finished:
    """Wait for a command, for at most `timeout` seconds. `options` are Popen's, such as `cwd` and `stdin`."""
    deadline = time.monotonic() + (timeout or math.inf)
    with start_child(command, env=env, **options) as child:
        return child.wait(lambda: time.monotonic() > deadline)
