"""Standard output and error that outlive their reader, as after `| head` or a closed terminal."""

import errno
import io
import os
from collections.abc import Callable
from typing import Any, TextIO


class Lasting:
    """Once nobody listens, it drops what it is given. The command goes on, and keeps its files and its status."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()
        if isinstance(stream, io.TextIOWrapper):  # a vendor's text may not fit the terminal's encoding
            stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._quietly(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._quietly(self._stream.flush)

    def _quietly(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EBADF):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
