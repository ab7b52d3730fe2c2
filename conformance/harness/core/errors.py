"""The error for a wrong call, and how any exception is put into words."""

import difflib
import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress

_ANSI = re.compile(r"\x1b\[[0-9;]*m")
_DIAGNOSTIC = re.compile(r"\berror:.*", re.IGNORECASE)
_MESSAGE_LINES = 4
_LINE_CHARACTERS = 2000  # a longer line is a dump of data, not a sentence


class UsageError(Exception):
    """Bad input from the user. The message is shown alone, without a traceback."""


class Unavailable(UsageError):
    """The call makes sense, but what it names cannot run with this build or on this machine."""


class DiskFull(UsageError):
    def __str__(self) -> str:
        return "The disk is full. Free some space, or set TMPDIR to a folder on another disk."


class HarnessError(Exception):
    """The harness itself failed. No target is charged for it, and the run counts as broken."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def _failed_command(error: subprocess.CalledProcessError) -> str:
    """Its own text is the command line, which for a compiler is all flags and temporary paths."""
    program = error.cmd if isinstance(error.cmd, str | bytes | os.PathLike) else os.path.basename(error.cmd[0])
    streams = [stream for stream in (error.output, error.stderr) if stream]
    output = "\n".join(part.decode(errors="replace") if isinstance(part, bytes) else part for part in streams)
    said = _DIAGNOSTIC.findall(output) or output.strip().splitlines()[1 - _MESSAGE_LINES :]
    return "\n".join([f"{os.fsdecode(program)} exited with status {error.returncode}.", *said])


def _bounded(line: str) -> str:
    """The whole line. Only a dump is cut, between two words, and then says so."""
    if len(line) <= _LINE_CHARACTERS:
        return line
    kept = line[:_LINE_CHARACTERS].rsplit(" ", 1)[0]
    return f"{kept} [and {len(line) - len(kept)} more characters]"


def _lines(text: str) -> list[str]:
    return [_bounded(line.strip()) for line in _ANSI.sub("", text).splitlines() if line.strip()]


def last_lines(output: str, count: int = _MESSAGE_LINES) -> list[str]:
    """The end of what a process printed."""
    return _lines(output)[-count:]


def root_cause(error: BaseException) -> BaseException:
    """PyTorch's wrappers hold advice and graph dumps, not causes."""
    seen = {id(error)}
    while (cause := error.__cause__ or getattr(error, "inner_exception", None)) and id(cause) not in seen:
        seen.add(id(cause))
        error = cause
    return error


def describe(error: BaseException) -> str:
    """The first lines of an exception's root cause."""
    error, whole = root_cause(error), ""
    with suppress(Exception):  # a vendor's exception may fail to put itself into words
        whole = _failed_command(error) if isinstance(error, subprocess.CalledProcessError) else str(error)
    text = "\n".join(_lines(whole)[:_MESSAGE_LINES])
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
