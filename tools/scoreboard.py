"""Measures vendors' targets for the scoreboard, and rewrites it. The other targets' entries stay.

    python -m tools.scoreboard TARGET ... [--profile P ...] [--level smoke] [--folder rnn-results/scoreboard]

Profiles narrow the standard level, and are added whole to the smoke level.
The folder keeps each level's corpora, reports and scripts of `repro`. What it holds is used as it is, and a run that
was stopped goes on.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.causes import causes_of
from conformance.harness.report.profiles import PROFILES, profile_scores
from conformance.harness.report.report import Cause, Report
from conformance.harness.runner.execution.scheduler import worker_count
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.files import write_atomically
from conformance.harness.targets.registry import resolve
from conformance.harness.workflows.repro import write_repro
from tools.scoreboard_page import DATA, Board, Entry, Fault, Standing, pages


def command(*arguments: object) -> None:
    """A status of 1 only says that cases fail."""
    if subprocess.run([sys.executable, "-m", "conformance", *map(str, arguments)]).returncode not in (0, 1):
        raise SystemExit(f"rnn-conformance {arguments[0]} broke.")


def finished_run(out: Path, *options: object) -> Report:
    if (out / "journal.jsonl").exists():
        command("run", "--resume", "--out", out)
    elif not (out / "report.json").exists():
        command("run", *options, "--out", out)
    return Report.read(out / "report.json")


def report_of(target: str, level: str, profiles: list[str], folder: Path) -> Report:
    """An ONNX target replays a corpus, and runs live only the scored cases that a corpus cannot hold."""
    selection = [f"--profile={name}" for name in profiles or PROFILES] if level == "standard" else ["--level", level]
    options = ["--target", target, *selection]
    if not (exporter := getattr(resolve(target), "exporter", None)):
        return finished_run(folder / target, *options)
    if not (corpus := folder / "-".join(["corpus", exporter, *profiles])).exists():
        narrowed = [f"--profile={name}" for name in profiles]
        command("corpus", "--exporter", exporter, "--level", level, *narrowed, "--out", corpus)
    report = finished_run(folder / target / "replayed", *options, "--corpus", corpus)
    left_out = [f"--case={result.case}" for result in report.results if result.verdict == Verdict.SKIPPED]
    live = finished_run(folder / target / "live", "--target", target, *left_out).results if left_out else []
    report.results = list({result.case: result for result in report.results + live}.values())
    report.corpus = None
    report.causes = causes_of(report)
    report.write(folder / target / "report.json")
    return report


def smoke_report_of(target: str, profiles: list[str], folder: Path) -> Report:
    report = report_of(target, "smoke", [], folder)
    if profiles:
        whole = report_of(target, "standard", profiles, folder / "whole")
        report.results = list({result.case: result for result in report.results + whole.results}.values())
        report.causes = causes_of(report)
    return report


def fault_of(cause: Cause, folder: Path) -> Fault:
    out = folder / cause.target / "repro" / cause.smallest.replace("/", "_")
    if not (answer := out.with_name(f"{out.name}.confirmed")).exists():
        try:
            same = write_repro(Settings.parse(target=[cause.target], case=[cause.smallest], out=out))[1]
        except UsageError as error:
            print(error)
            same = False
        answer.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(answer, str(same))
    return Fault(
        summary=cause.summary, cases=len(cause.cases), case=cause.smallest, confirmed=answer.read_text() == "True"
    )


def entry_of(report: Report, level: str, profiles: list[str], folder: Path) -> Entry:
    scores = profile_scores(report.results, report.edition)
    silent = [cause for cause in report.causes if cause.verdict == Verdict.WRONG]
    with ThreadPoolExecutor(worker_count("auto") or 1) as threads:
        faults = list(threads.map(lambda cause: fault_of(cause, folder), silent))
    return Entry(
        edition=report.edition,
        level=level,
        packages=report.environment.packages,
        profiles={
            name: Standing(percent=score.percent if score.whole else None, size=score.size, verdicts=score.verdicts)
            for name, score in scores.items()
        },
        not_run=[name for name in PROFILES if name not in profiles] if profiles and level == "standard" else [],
        faults=faults,
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("target", nargs="*")
    parser.add_argument("--profile", action="append", choices=list(PROFILES), default=[])
    parser.add_argument("--level", choices=["smoke", "standard"], default="standard")
    parser.add_argument("--folder", type=Path, default=Path("rnn-results/scoreboard"))
    arguments = parser.parse_args()
    level, profiles, folder = arguments.level, arguments.profile, arguments.folder.resolve() / arguments.level
    for target in arguments.target:
        report = (
            smoke_report_of(target, profiles, folder)
            if level == "smoke"
            else report_of(target, level, profiles, folder)
        )
        entry = entry_of(report, level, profiles, folder)
        board = Board.read()
        board.targets[target] = entry
        write_atomically(DATA, board.model_dump_json(indent=1) + "\n")
    for path, text in pages().items():
        write_atomically(path, text)


if __name__ == "__main__":
    main()
