"""Markdown in which text from users and vendors stays text."""

import re
from collections.abc import Sequence

from conformance.harness.results.text import single_line


def plain(text: str) -> str:
    """Markdown that shows `text` as it is. Character references also keep links and mentions from forming."""
    return re.sub(r"[\\`*_\[\]<>|&~$@#!]|:(?=\S)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", single_line(text))


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(map(plain, cells))} |" for cells in (head, *rows)]
    return [lines[0], "|---" * len(head) + "|", *lines[1:], ""]


def fenced(text: str) -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return [f"{fence}text", text, fence, ""]
