"""Matching case ids: `*`, `?`, `[...]` and `{a,b}`, in any letter case. `*` also crosses `/`."""

from collections.abc import Callable
from functools import cache

import bracex
from wcmatch import fnmatch

from conformance.harness.core.errors import UsageError

MAX_PATTERNS, MAX_CHARACTERS = 4096, 200_000
_FLAGS = fnmatch.IGNORECASE | fnmatch.FORCEUNIX | fnmatch.DOTMATCH
_SHOWN_CHARACTERS = 100


def _expanded(glob: str) -> list[str]:
    shown = glob if len(glob) <= _SHOWN_CHARACTERS else f"{glob[:_SHOWN_CHARACTERS]}..."
    too_long = f"The glob '{shown}', written out, is past the limit of {MAX_CHARACTERS:,} characters."
    if len(glob) > MAX_CHARACTERS:
        raise UsageError(too_long)
    patterns, size = [], 0
    try:
        for pattern in bracex.iexpand(glob.strip(), keep_escapes=True, limit=MAX_PATTERNS):
            if (size := size + len(pattern)) > MAX_CHARACTERS:
                raise UsageError(too_long)
            patterns.append(pattern)
    except bracex.ExpansionLimitException:
        raise UsageError(f"The braces of the glob '{shown}' go past the limit of {MAX_PATTERNS:,} patterns.") from None
    except RecursionError:
        raise UsageError(f"The braces of the glob '{shown}' nest past the limit of Python's recursion.") from None
    return patterns


@cache
def _matcher(glob: str) -> Callable[[str], bool]:
    return fnmatch.compile(_expanded(glob), flags=_FLAGS, limit=0).match


def check_glob(glob: str) -> str:
    """The glob itself, or a `UsageError` if it is too large to match with."""
    _expanded(glob)
    return glob


def matches(text: str, *globs: str) -> bool:
    return any(_matcher(glob)(text) for glob in globs)


def is_literal(glob: str) -> bool:
    return not any(mark in glob for mark in "*?[{")
