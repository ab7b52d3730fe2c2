"""Markdown in which text from users and vendors stays text."""

import re
from collections.abc import Callable, Sequence

from tabulate import tabulate

from conformance.harness.report.text import single_line


def plain(text: str) -> str:
    """Markdown that shows `text` as it is. Character references also keep links and mentions from forming."""
    return re.sub(r"[\\`*_\[\]<>|&~$@#!]|:(?=\S)|(?<=www)\.", lambda m: f"&#{ord(m[0])};", single_line(text))


def table(head: Sequence[str], rows: Sequence[Sequence[str]], escape: Callable[[str], str] = plain) -> list[str]:
    """With `escape=str`, the cells are Markdown already."""
    head, *rows = ([escape(cell) for cell in cells] for cells in (head, *rows))
    return [*tabulate(rows, head, "github", stralign=None, disable_numparse=True).split("\n"), ""]


def fenced(text: str) -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return [f"{fence}text", text, fence, ""]
