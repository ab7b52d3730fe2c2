"""The table of scores in docs/measurements.md: python -m benchmarks.scores STOCK.json SHIMMED.json"""

import sys
from pathlib import Path

from benchmarks.tables import print_head, print_row
from conformance.harness.report.report import Report, operator_score, score


def main(paths: list[str]) -> None:
    columns = [Report.read(Path(path)).by_target() for path in paths]
    print_head("Target", "Stock", "With all shims")
    rows = [(f"`{name}`", name, score) for name in columns[0]]
    for title, name, scored in [*rows, ("ONNX Runtime on the operators", "onnx", operator_score)]:
        totals = [scored(column[name]) for column in columns]
        print_row(title, *(f"{total.percent} ({total.fraction})" for total in totals))


if __name__ == "__main__":
    main(sys.argv[1:])
