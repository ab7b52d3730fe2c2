"""An ONNX target live and from a corpus, beside ONNX's own backend test runner on the same folder.

    python -m benchmarks.corpus FOLDER [--target tract] [--level standard]

FOLDER keeps the corpus and the reports. A corpus that is already there is used as it is.
"""

import argparse
import os
import re
import subprocess
import sys
import time
import unittest
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from benchmarks.tables import COMMAND, print_head, print_row, seconds
from conformance.harness.core.verdicts import Verdict
from conformance.harness.corpus.manifest import folder_of
from conformance.harness.report.report import Report
from conformance.harness.runner.execution.corpus_jobs import find_runtime


def measured(*arguments: object) -> tuple[float, int]:
    """The command's seconds, and the megabytes of its largest process."""
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL).pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - started, usage.ru_maxrss // 1024


def onnxs_runner(corpus: Path, target: str, report: Report) -> tuple[int, int, float]:
    """Its tests, passes and seconds. It has no isolation, so the cases that would end it are left out."""
    import onnx
    from onnx.backend.test import BackendTest, loader

    route = find_runtime(target).route
    assert route

    def prepare(model: Any, device: str) -> Any:
        onnx.save(model, path := corpus.with_name("model.onnx"))
        run = route.function(str(path))
        return SimpleNamespace(run=lambda inputs: run(*inputs))

    backend: Any = SimpleNamespace(prepare=prepare, supports_device="CPU".__eq__)
    with warnings.catch_warnings(action="ignore"):
        runner = BackendTest(backend)
    fatal = {folder_of(each.case) for each in report.results if each.verdict in (Verdict.CRASH, Verdict.TIMEOUT)}
    for test in loader.load_model_tests(str(corpus.parent), corpus.name):
        if re.sub(r"(\.repaired)?(\.model2)?$", "", test.name) not in fatal:
            runner._add_model_test(test, "Corpus")
    tests = unittest.defaultTestLoader.loadTestsFromTestCase(runner.test_cases["OnnxBackendCorpusModelTest"])
    result = unittest.TestResult()
    took = seconds(lambda: tests.run(result))
    count = result.testsRun - len(result.skipped)
    return count, count - len(result.failures + result.errors), took


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="tract")
    parser.add_argument("--level", default="standard")
    arguments = parser.parse_args()
    corpus, common = arguments.folder / "corpus", ["run", "--target", arguments.target, "--level", arguments.level]
    print_head("Run", "Verdicts", "Passes", "Seconds", "Largest process, MB")
    if not corpus.exists():
        print_row("writing the corpus", "", "", *measured("corpus", "--level", arguments.level, "--out", corpus))
    runs = {"tenth": ["--corpus", corpus, "--shard", "1/10"], "replayed": ["--corpus", corpus], "live": []}
    reports = {}
    for name, options in runs.items():
        figures = measured(*common, *options, "--out", arguments.folder / name)
        reports[name] = report = Report.read(arguments.folder / name / "report.json")
        print_row(name, len(report.results), sum(each.verdict == Verdict.PASS for each in report.results), *figures)
    print_row("ONNX's runner", *onnxs_runner(corpus, arguments.target, reports["replayed"]), "")
    live = {result.case: result.verdict for result in reports["live"].results}
    compared = [result for result in reports["replayed"].results if result.verdict != Verdict.SKIPPED]
    differing = [result for result in compared if result.verdict != live[result.case]]
    sizes = {path.stat().st_ino: path.stat().st_size for path in corpus.rglob("*") if path.is_file()}
    print(f"\nThe corpus holds {sum(sizes.values()) / 1e6:.0f} MB.")
    print(f"{len(differing)} of the {len(compared)} verdicts that a corpus gives differ from the live ones.")
    print(*(f"{each.case}: {each.verdict}, and live {live[each.case]}" for each in differing), sep="\n")
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
