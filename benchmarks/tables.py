"""What the benchmarks share: timing, the command, and rows of a Markdown table."""

import subprocess
import sys
import time
from collections.abc import Callable

from conformance.harness.report.markdown import table

COMMAND = [sys.executable, "-m", "conformance"]


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def timed(*command: object) -> float:
    """The seconds that a command takes, from its start. A status of 1 only says that verdicts differ."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode not in (0, 1):
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - started


def print_head(*titles: str) -> None:
    print("", *table(titles, [], escape=str), sep="\n", end="")


def print_row(*cells: object) -> None:
    """Each row is printed as soon as it is measured, since a benchmark may take hours."""
    words = [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(table(words, [], escape=str)[0], flush=True)
