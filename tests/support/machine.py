"""Stands in for a machine with a GPU, a device plug-in and a disk that can fill up. Copy it to `sitecustomize.py`."""

import errno
import os
import sys
import tempfile
from pathlib import Path

import torch

HERE = Path(__file__).parent
_started_in = []
_temporary_file = tempfile.TemporaryFile


def _called_from(*files):
    """The rest of a CPU build of torch must not take the GPU for real."""
    return os.path.basename(sys._getframe(2).f_code.co_filename) in files


def _start_the_gpu(*arguments):
    _started_in.append(os.getpid())
    if len(set(_started_in)) > 1:
        raise RuntimeError("the GPU was started before the fork")


def _is_available():
    return _called_from("convert_frame.py", "on_gpu.py") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def _unless_full(*arguments, **options):
    if (HERE / "full").exists():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return _temporary_file(*arguments, **options)


def note(event):
    with (HERE / "events").open("a") as events:
        print(event, file=events)


def plug_in():
    note("plug-in")


torch.cuda.is_available, torch.cuda.get_rng_state, torch.cuda.set_rng_state = _is_available, *[_start_the_gpu] * 2
torch.cuda.is_initialized = lambda: _called_from("compat.py") and bool(_started_in)
tempfile.TemporaryFile = _unless_full
note("interpreter")
