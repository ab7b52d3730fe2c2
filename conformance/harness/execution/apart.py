"""Calling a function in a process of its own, for whatever imports a user's code: that may do anything at import."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from conformance.harness.errors import DiskFull, HarnessError, Unavailable, UsageError, describe, last_lines
from conformance.harness.execution.isolation import CASE_ENVIRONMENT, inherited_variables
from conformance.harness.files import disk_is_full
from conformance.harness.processes import die_with_parent, end_family, ending

Answer = TypeVar("Answer")
_CALL, _ANSWER, _LOADING, _OUTPUT = "call", "answer", "loading", "output"
_FOLDER = "RNN_CONFORMANCE_APART"
_LEAST_SECONDS, _TAIL_BYTES = 30, 2**13


def apart(function: Callable[..., Answer], *arguments: Any, seconds: float = 300) -> Answer:
    """What the function returns or raises there. Each `loading` block in it may take `seconds`, and at least 30."""
    try:
        with tempfile.TemporaryDirectory(prefix="rnn-conformance-", ignore_cleanup_errors=True) as name:
            answer = _ask(Path(name), (function, arguments), max(seconds, _LEAST_SECONDS))
    except (OSError, UsageError, HarnessError) as error:
        if disk_is_full(Path(tempfile.gettempdir())):
            raise DiskFull from error
        raise
    if isinstance(answer, UsageError | HarnessError):
        raise answer
    return answer


@contextmanager
def loading(reference: str) -> Iterator[None]:
    """A block that runs a user's code. If the process ends or hangs in it, the caller of `apart` can say where."""
    note = Path(os.environ[_FOLDER], _LOADING) if _FOLDER in os.environ else None
    if note:
        note.write_text(reference, encoding="utf-8", errors="backslashreplace")
    try:
        with chdir("."):
            yield
    except UsageError:
        raise
    except BaseException as error:
        raise Unavailable(f"Cannot load {reference}: {describe(error)}") from error
    finally:
        if note:
            note.unlink()


def _ask(folder: Path, call: object, seconds: float) -> Any:
    (folder / _CALL).write_bytes(pickle.dumps(call))
    with (folder / _OUTPUT).open("ab+") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**inherited_variables(), **CASE_ENVIRONMENT, _FOLDER: str(folder)},
            start_new_session=True,  # and so with no terminal at which to prompt
        )
        try:
            how = _wait(process, folder / _LOADING, seconds)
        finally:
            end_family(process)
        output.seek(max(output.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        printed = last_lines(output.read().decode(errors="replace"))
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        return pickle.loads((folder / _ANSWER).read_bytes())
    what = (folder / _LOADING).read_text(encoding="utf-8") if (folder / _LOADING).exists() else "torch and the suite"
    raise Unavailable("\n".join([f"Cannot import {what}: the process {how}.", *(f"printed: {x}" for x in printed)]))


def _wait(process: "subprocess.Popen[bytes]", note: Path, seconds: float) -> str:
    while True:
        with suppress(subprocess.TimeoutExpired):
            return ending(process.wait(0.2))
        with suppress(FileNotFoundError):
            if time.time() - note.stat().st_mtime > seconds:
                return f"had not finished after {seconds:g} s"


def _main(folder: Path) -> NoReturn:
    die_with_parent()
    try:
        function, arguments = pickle.loads((folder / _CALL).read_bytes())
        answer = function(*arguments)
    except UsageError as error:
        answer = error
    except BaseException:
        answer = HarnessError(traceback.format_exc())
    try:
        (folder / _ANSWER).write_bytes(pickle.dumps(answer))
    finally:
        os._exit(0)  # an adapter's exit handlers and threads must not hold the command up


if __name__ == "__main__":
    import gc

    gc.disable()  # importing torch makes a great many objects, and next to no garbage
    _main(Path(os.environ[_FOLDER]))
