"""Whether verdicts depend on order, workers, load or the CPU's instruction set, and whether memory stays flat.

python -m benchmarks.steadiness [NAME...] [--rnn-OPTION=VALUE...], where a name is one of WORKERS. Each run is the
standard level in an order of its own, and leaves its report in rnn-results/NAME. This file is also the pytest plugin
that shuffles it.
"""

import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from benchmarks.tables import print_head, print_row
from conformance.harness.results.report import Report
from conformance.harness.results.text import headline

WORKERS = {"two": 2, "one": 1, "none": 0, "load": 2, "avx2": 2}
# The runs of a round start together. The last round's four workers overload two cores.
ROUNDS = [["two"], ["one", "none"], ["load", "avx2"]]
_ORDER = "RNN_CONFORMANCE_ORDER"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    random.Random(os.environ[_ORDER]).shuffle(items)


def lasting_megabytes(root: psutil.Process) -> float:
    """Held by the controller, the workers and the supervisors. A case's own process ends with it."""
    total, pending = 0, [root]
    while pending:
        with suppress(psutil.Error):
            process = pending.pop()
            total += process.memory_info().rss
            pending += [] if "supervisor" in " ".join(process.cmdline()) else process.children()
    return total / 1e6


def run(name: str, options: list[str]) -> tuple[Report, list[float]]:
    folder = Path("rnn-results", name)
    (folder / "report.json").unlink(missing_ok=True)
    variables = {**os.environ, _ORDER: name, **({"ONEDNN_MAX_CPU_ISA": "AVX2"} if name == "avx2" else {})}
    command = [sys.executable, "-m", "pytest", "conformance", "-p", "benchmarks.steadiness", f"-n{WORKERS[name]}"]
    process = psutil.Popen([*command, f"--rnn-out={folder}", *options], env=variables, stdout=subprocess.DEVNULL)
    memory = []
    while process.poll() is None:
        memory.append(lasting_megabytes(process))
        time.sleep(2)
    return Report.read(folder / "report.json"), memory


def main(arguments: list[str]) -> int:
    """Expectations fix the verdict and the stage of every case, so runs that meet the same ones are identical."""
    options, surprises = [word for word in arguments if word.startswith("-")], []
    wanted = set(arguments) - set(options) or set(WORKERS)
    if unknown := wanted - set(WORKERS):
        sys.exit(f"There is no run named {min(unknown)}. Choose from {', '.join(WORKERS)}.")
    print_head("Run", "Workers", "Verdicts", "Not as expected", "MB after a quarter", "MB near the end")
    for together in ROUNDS:
        names = [name for name in together if name in wanted]
        with ThreadPoolExecutor() as threads:
            runs = list(threads.map(partial(run, options=options), names))
        for name, (report, memory) in zip(names, runs, strict=True):
            different = [f"{name}: {headline(result)}: {result.message}" for result in report.results if result.differs]
            surprises += different + [f"{name}: incomplete"] * (not report.complete)
            early, late = (round(memory[int(len(memory) * part)]) for part in (0.25, 0.95))
            print_row(name, WORKERS[name], len(report.results), len(different), early, late)
    print(*surprises, sep="\n")
    return int(bool(surprises))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
