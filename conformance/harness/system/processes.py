"""Setting processes up, ending them, and saying how one ended."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_MADV_COLLAPSE = 25
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *arguments: None


@contextmanager
def interruptible() -> Iterator[None]:
    """A cancelled CI job and a closed terminal end the block as Ctrl-C does. A signal that is ignored stays so."""
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    with ExitStack() as stack:
        for stop in stops if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(stop) != signal.SIG_IGN:
                stack.callback(signal.signal, stop, signal.signal(stop, signal.default_int_handler))
        yield


def adopt_orphans() -> None:
    """On Linux, have even the daemons that a target starts stay our descendants, where we can find them."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent(by: int = 9) -> None:
    """On Linux, have this process sent that signal when its parent ends."""
    _prctl(_PR_SET_PDEATHSIG, by, 0, 0, 0)


def die_first() -> None:
    """When memory runs out, have Linux end this process rather than one that holds the results."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def gather_pages() -> None:
    """Have Linux 6.1 or later move the heap to huge pages. A fork then has far fewer page-table entries to copy."""
    if sys.platform != "linux":
        return
    with suppress(OSError), open("/proc/self/maps") as maps:
        for span, permissions, _, _, inode, *_ in map(str.split, maps.readlines()):
            start, end = (int(address, 16) for address in span.split("-"))
            if permissions == "rw-p" and inode == "0":
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, timeout=5)


def kill_descendants() -> None:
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


def end_family(process: "subprocess.Popen[Any]", grace: float = 0) -> None:
    """End the leader of a session, and all that it started. With `grace`, they are asked to end first."""
    family = _family(process.pid)
    if grace:
        for member in family:
            with suppress(psutil.Error):
                member.terminate()
        _wait_for(family, grace)
    process.kill()
    process.wait()
    kill_all(family + _family(process.pid))


def _family(leader: int) -> list[psutil.Process]:
    """It may have ended, and some of its descendants may have left its session."""
    members = session_members(leader)
    with suppress(psutil.Error):
        if (process := psutil.Process(leader)).ppid() == os.getpid():
            members.insert(0, process)
    family: dict[psutil.Process, None] = {}
    for member in members:
        if member not in family:
            with suppress(psutil.Error):
                family |= dict.fromkeys([member, *member.children(recursive=True)])
    return list(family)


def _wait_for(processes: list[psutil.Process], seconds: float) -> None:
    """psutil's own wait would take the leader's status, and would wait for zombies that nobody reaps."""
    deadline = time.monotonic() + seconds
    for process in processes:
        with suppress(psutil.Error):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


def session_members(session: int) -> list[psutil.Process]:
    """What the leader of a session left behind."""
    members = []
    for process in psutil.process_iter() if hasattr(os, "getsid") else ():
        with suppress(OSError):
            if os.getsid(process.pid) == session:
                members.append(process)
    return members


def ending(status: int) -> str:
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {int(status)}"
