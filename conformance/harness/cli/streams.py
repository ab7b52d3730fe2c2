"""Standard output and error that outlive their reader, as after `| head` or a closed terminal."""

import errno
import io
import os
from collections.abc import Callable
from typing import Any, TextIO

from conformance.harness.core.errors import UsageError


class Lasting:
    """Once nobody listens, it drops what it is given. The command goes on, and keeps its files and its status."""

    def __init__(self, stream: TextIO | None, name: str | None = None) -> None:
        """With a `name`, any other failure to write is an error that gives it."""
        self._stream, self._name = stream or io.StringIO(), name
        if isinstance(stream, io.TextIOWrapper):  # a vendor's text may not fit the terminal's encoding
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if text != "":  # click probes a stream with nothing, and would swallow the error
            self._quietly(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._quietly(self._stream.flush)

    def _quietly(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:  # or Python would try what is buffered again when it exits
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if self._name and error.errno not in (errno.EPIPE, errno.EIO, errno.EBADF):
                raise UsageError(f"Cannot write to {self._name}: {error.strerror}.") from error
