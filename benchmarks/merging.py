"""How long `merge` takes beside `diff`, where a random fifth of the verdicts fail and so no rule explains them.

python -m benchmarks.merging REPORT.json, with the report of a standard run. Times are CPU seconds.
"""

import os
import subprocess
import sys
import tempfile
from itertools import cycle
from pathlib import Path
from random import Random

from benchmarks.tables import COMMAND, print_head, print_row
from conformance.harness.core.failure import Failure, Kind
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.report.report import Report, Result, Shard

SHARDS, COUNTS, FAILING = 4, (1400, 14000), 0.2


def on_cpu(*arguments: object) -> float:
    before = sum(os.times()[2:4])
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return sum(os.times()[2:4]) - before


def drawn(result: Result, number: int, random: Random) -> Result:
    failure = Failure(Kind.VALUES, Stage.COMPARE, "off", later=random.random() < 0.3, gradient=random.random() < 0.3)
    facts = {"verdict": Verdict.WRONG, "failure": failure} if random.random() < FAILING else {"verdict": Verdict.PASS}
    return result.model_copy(update={"case": f"{result.case}-{number}", "expected": None, **facts})


def measure(report: Report, count: int, folder: Path) -> tuple[float, float]:
    own, random = max(report.by_target().values(), key=len), Random(0)
    results = [drawn(result, number, random) for number, result in zip(range(count), cycle(own))]
    shards, whole = [folder / f"{index}.json" for index in range(SHARDS)], folder / f"whole-{count}.json"
    for index, path in enumerate(shards):
        shard = Shard(index=index + 1, count=SHARDS, plan="", total=count)
        report.model_copy(update={"shard": shard, "results": results[index::SHARDS], "causes": []}).write(path)
    return on_cpu("merge", *shards, "--out", whole), on_cpu("diff", whole, whole)


def main(path: str) -> None:
    report = Report.read(Path(path))
    print_head("Verdicts", "`merge`", "`diff`", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for count in COUNTS:
            merge, diff = measure(report, count, Path(folder))
            print_row(count, merge, diff, merge / diff)


if __name__ == "__main__":
    main(*sys.argv[1:])
