"""What isolation and checking cost: against a bare loop, a new interpreter per case, and a second worker.

All times include start-up. Run it on an idle machine: python -m benchmarks.speed
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.tables import COMMAND, print_head, print_row, timed
from conformance.harness.report.report import Report

TARGETS = [f"--target={name}" for name in ("eager", "compile", "export", "onnx")]
MATRIX = "rnn/values/*"
SAMPLE = "rnn/values/*-l2-{f32,bf16}"  # a new interpreter for each case of the whole matrix takes half an hour


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:

        def run(name: str, cases: str, *options: str) -> float:
            return timed(*COMMAND, "run", *TARGETS, "--case", cases, "--out", Path(folder, name), *options)

        def verdicts(name: str) -> dict[tuple[str, str], object]:
            return {
                (r.case, r.target): (r.verdict, r.stage) for r in Report.read(Path(folder, name, "report.json")).results
            }

        floor = timed(sys.executable, "-m", "benchmarks.floor", MATRIX)
        one, two = (run(workers, MATRIX, "-n", workers) for workers in "12")
        forked, fresh = (run(mode, SAMPLE, "-n", "2", "--isolation", mode) for mode in ("fork", "fresh"))
        print_head("Comparison", "Verdicts", "Seconds", "Ratio")
        for label, name, first, second in (
            ("one worker over the floor", "1", one, floor),
            ("one worker over two", "1", one, two),
            ("a new interpreter per case over forks", "fork", fresh, forked),
        ):
            print_row(label, len(verdicts(name)), f"{first:.0f} / {second:.0f}", first / second)
        same = verdicts("1") == verdicts("2") and verdicts("fork") == verdicts("fresh")
    print(f"\nThe verdicts of each pair {'are the same' if same else 'DIFFER'}.")
    return int(not same)


if __name__ == "__main__":
    sys.exit(main())
