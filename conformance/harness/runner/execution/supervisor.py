"""A tree of warm processes, whose leaves give each job a child of its own.

The root reads requests from standard input and writes replies to standard output, one JSON line each. Each process
below it has done one more warm-up than its parent, and a job goes down the branch that its `lineage` names. None of
them runs a case, a backward pass or a vendor's code, so what a child starts from depends on its job alone.
Where forking is not safe, the root stands alone and starts a new interpreter for each job.
"""

import os
import select
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn

import psutil

from conformance.harness.runner.execution.case_process import run_in_child
from conformance.harness.runner.execution.isolation import supervisor_ended
from conformance.harness.runner.execution.jobs import Job, Reply, Request
from conformance.harness.runner.execution.warming import lineage, warm_up
from conformance.harness.system.processes import adopt_orphans, die_with_parent, kill_descendants

_TICK = 0.2
_WATCHER = ""  # the last name on every branch: it warms nothing, and has no descendants but a case's


@dataclass
class Branch:
    """One process of the tree."""

    scratch: Path
    upwards: list[int]  # the descriptors by which it speaks to the process above
    on_tick: Callable[[], None] = lambda: None
    depth: int = 0
    gpu_usable: bool = True  # in a fork of it
    _below: dict[str, tuple[int, Connection]] = field(default_factory=dict)

    def answer(self, job: Job) -> Reply:
        names = [*lineage(job), _WATCHER]
        if self.depth < len(names):
            return self._pass_on(job, names[self.depth])
        forks = self.gpu_usable or not job.setup.sees_gpus
        return run_in_child(job, self.scratch, self._fork if forks else None, self.on_tick)

    def _pass_on(self, job: Job, name: str) -> Reply:
        if name not in self._below:
            self._below[name] = self._sprout(name)
        pid, connection = self._below[name]
        try:
            connection.send(job)
            while not connection.poll(_TICK):
                self.on_tick()
            return connection.recv()
        except (EOFError, OSError):
            self._below.pop(name)[1].close()
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            return Reply(broken=supervisor_ended(status, self.scratch))

    def _fork(self) -> int:
        """The child keeps none of the lines to the processes above and below this one."""
        if not (pid := os.fork()):
            for descriptor in self.upwards:
                os.close(descriptor)
            for _, connection in self._below.values():
                connection.close()
        return pid

    def _sprout(self, name: str) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        if pid := self._fork():
            theirs.close()
            return pid, ours
        try:
            ours.close()
            self._serve(name, theirs)
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def _serve(self, name: str, connection: Connection) -> NoReturn:
        if name == _WATCHER:  # even if those above are killed, it ends what its case has started
            signal.signal(signal.SIGTERM, _end_with_descendants)
            die_with_parent(signal.SIGTERM)
            adopt_orphans()
        else:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            die_with_parent()
        gpu_usable = (name == _WATCHER or warm_up(name)) and self.gpu_usable
        branch = Branch(self.scratch, [connection.fileno()], depth=self.depth + 1, gpu_usable=gpu_usable)
        while True:
            connection.send(_or_broken(branch.answer, connection.recv()))


def _end_with_descendants(*_: object) -> NoReturn:
    try:
        kill_descendants()
    finally:
        os._exit(1)


def _or_broken(answer: Callable[[Job], Reply], job: Job) -> Reply:
    try:
        return answer(job)
    except Exception:
        return Reply(broken=traceback.format_exc())


def serve(forks: bool, scratch: Path) -> NoReturn:
    requests, replies = (os.fdopen(os.dup(fd), mode, encoding="utf-8") for fd, mode in ((0, "r"), (1, "w")))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    adopt_orphans()
    client = psutil.Process().parent()

    def end_with_the_client() -> None:
        """No request comes while one is being answered, so a pipe that can be read has been closed."""
        hung_up = sys.platform != "win32" and select.select([requests], [], [], 0)[0]
        if hung_up or client is None or not client.is_running() or os.getppid() != client.pid:
            raise SystemExit

    root = Branch(scratch, [requests.fileno(), replies.fileno()], end_with_the_client)
    answer = root.answer if forks else partial(run_in_child, scratch=scratch, fork=None, on_tick=end_with_the_client)
    try:
        for request in map(Request.model_validate_json, requests):
            reply = _or_broken(answer, request.job).model_copy(update={"ticket": request.ticket})
            print(reply.model_dump_json(), file=replies, flush=True)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        kill_descendants()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1] == "fork", Path(sys.argv[2]))
