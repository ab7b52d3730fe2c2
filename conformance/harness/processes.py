"""Ending processes, and saying how one ended."""

import ctypes
import os
import signal
import sys
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_MADV_COLLAPSE = 25
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *arguments: None


def adopt_orphans() -> None:
    """On Linux, have even the daemons that a target starts stay our descendants, where we can find them."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, 9, 0, 0, 0)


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
