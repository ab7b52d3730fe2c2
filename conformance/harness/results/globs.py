"""Matching case ids: `*`, `?`, `[...]` and `{a,b}`, in any letter case. `*` also crosses `/`."""

from collections.abc import Callable
from functools import cache

from wcmatch import fnmatch

_FLAGS = fnmatch.BRACE | fnmatch.IGNORECASE | fnmatch.FORCEUNIX | fnmatch.DOTMATCH


@cache
def _matcher(glob: str) -> Callable[[str], bool]:
    return fnmatch.compile(glob.strip(), flags=_FLAGS, limit=0).match


def matches(text: str, *globs: str) -> bool:
    return any(_matcher(glob)(text) for glob in globs)


def is_literal(glob: str) -> bool:
    return not any(mark in glob for mark in "*?[{")
