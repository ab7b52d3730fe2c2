"""Calling a function in a process of its own, for whatever imports a user's code: that may do anything at import.

The process writes on a board, a file with no name that no kill can leave behind: what it is loading, and at last
its answer.
"""

import gc
import os
import pickle
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar

from conformance.harness.core.errors import DiskFull, HarnessError, Unavailable, UsageError, describe, last_lines
from conformance.harness.runner.execution.isolation import CASE_ENVIRONMENT, inherited_variables
from conformance.harness.system.children import start_child
from conformance.harness.system.files import disk_is_full
from conformance.harness.system.processes import adopt_orphans, kill_descendants

Answer = TypeVar("Answer")
_LOADING, _ANSWER = b"?", b"!"
_LEAST_SECONDS = 30
_board: IO[bytes] | None = None  # in the other process


class ChildEnded(Unavailable):
    """The process gave no answer. `how` completes "the process ..."."""

    how = ""


def call_in_child(function: Callable[..., Answer], *arguments: Any, seconds: float = 300) -> Answer:
    """What the function returns or raises there. Each `loading` block in it may take `seconds`, and at least 30."""
    try:
        answer = _ask((function, arguments), max(seconds, _LEAST_SECONDS))
    except (OSError, UsageError) as error:
        if disk_is_full(Path(tempfile.gettempdir())):
            raise DiskFull from error
        raise
    if isinstance(answer, UsageError | HarnessError):
        raise answer
    return answer


@contextmanager
def loading(reference: str) -> Iterator[None]:
    """A block that runs a user's code. If the process ends or hangs in it, `call_in_child` can say where."""
    _post(_LOADING + reference.encode(errors="backslashreplace"))
    try:
        with chdir("."):
            yield
    except UsageError:
        raise
    except BaseException as error:
        raise Unavailable(f"Cannot load {reference}: {describe(error)}") from error
    finally:
        _post(b"")


def _post(data: bytes) -> None:
    if _board:
        _board.seek(0)
        _board.truncate()
        _board.write(data)
        _board.flush()


def _ask(call: object, seconds: float) -> Any:
    command = [sys.executable, "-P", "-c", f"from {__name__} import _main; _main()"]
    variables = {**inherited_variables(), **CASE_ENVIRONMENT}
    with tempfile.TemporaryFile() as question, tempfile.TemporaryFile() as board:
        pickle.dump(call, question)
        question.seek(0)
        with start_child(command, env=variables, stdin=question, stdout=board) as child:
            finished = child.wait(lambda: _stalled(board, seconds))
        board.seek(0)
        kind, data = board.read(1), board.read()
    if kind == _ANSWER:
        with suppress(EOFError, pickle.UnpicklingError):
            return pickle.loads(data)
    what = data.decode() if kind == _LOADING else "torch and the suite"
    how = f"had not finished after {seconds:g} s" if finished.status is None else finished.ending
    printed = [f"printed: {line}" for line in last_lines(finished.output)]
    error = ChildEnded("\n".join([f"Cannot import {what}: the process {how}.", *printed]))
    error.how = how
    raise error


def _stalled(board: IO[bytes], seconds: float) -> bool:
    posted = os.fstat(board.fileno())
    return posted.st_size > 0 and time.time() - posted.st_mtime > seconds


def _main() -> NoReturn:
    global _board
    adopt_orphans()
    gc.disable()  # importing torch makes a great many objects, and next to no garbage
    call, _board = sys.stdin.buffer.read(), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _post(b"")
    try:
        function, arguments = pickle.loads(call)
        answer = pickle.dumps(function(*arguments))
    except UsageError as error:
        answer = pickle.dumps(error)
    except BaseException:
        answer = pickle.dumps(HarnessError(traceback.format_exc()))
    try:
        _post(_ANSWER + answer)
        kill_descendants()
    finally:
        os._exit(0)  # an adapter's exit handlers and threads must not hold the command up
