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
from conformance.harness.report.report import Report
from conformance.harness.report.text import headline

WORKERS = {"two": 2, "one": 1, "none": 0, "load": 2, "avx2": 2}
ROWS = {
    "two": "two workers",
    "one": "one worker",
    "none": "no xdist",
    "load": "two workers, on busy cores",
    "avx2": "two workers, on busy cores, oneDNN held to AVX2",
}
# The runs of a round start together. The last round's four workers overload two cores.
ROUNDS = [["two"], ["one", "none"], ["load", "avx2"]]
_ORDER = "RNN_CONFORMANCE_ORDER"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    random.Random(os.environ[_ORDER]).shuffle(items)


def lasting_megabytes(root: psutil.Process) -> float:
    """Held by the controller, the workers and the warm processes, with each shared page counted once.

    A case's own process, which leads a group but no session, ends with the case.
    """
    total, pending = 0, [root]
    while pending:
        with suppress(psutil.Error, ProcessLookupError):
            process = pending.pop()
            if process is root or not os.getpgid(process.pid) == process.pid != os.getsid(process.pid):
                total += process.memory_full_info().pss
                pending += process.children()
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
    print_head("Name", "Run", "Verdicts", "Not as expected", "MB after a quarter", "MB near the end")
    for together in ROUNDS:
        names = [name for name in together if name in wanted]
        with ThreadPoolExecutor() as threads:
            runs = list(threads.map(partial(run, options=options), names))
        for name, (report, memory) in zip(names, runs, strict=True):
            different = [f"{name}: {headline(result)}: {result.message}" for result in report.results if result.differs]
            surprises += different
            if not report.complete:
                surprises.append(f"{name}: incomplete")
            early, late = (round(memory[int(len(memory) * part)]) for part in (0.25, 0.95))
            print_row(f"`{name}`", ROWS[name], len(report.results), len(different), early, late)
    print(*surprises, sep="\n")
    return int(bool(surprises))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
