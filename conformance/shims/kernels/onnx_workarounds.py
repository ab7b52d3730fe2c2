"""Nodes that make up for ONNX Runtime's faults in a user's own file, and that a file which tests a runtime lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

WANTED = ContextVar("whether a file works around a runtime's faults", default=True)


@contextmanager
def bare_nodes() -> Iterator[None]:
    """For a file that tests a runtime. Nothing around its nodes may make up for their faults, or ask more of it."""
    token = WANTED.set(False)
    try:
        yield
    finally:
        WANTED.reset(token)
