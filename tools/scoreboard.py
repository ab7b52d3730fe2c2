"""Measures vendors' targets for the scoreboard, and rewrites it. The other targets' entries stay.

    python -m tools.scoreboard TARGET ... [--corpus DIR ...] [--live] [--confirm SECONDS]
        [--profile P ...] [--level smoke] [--folder rnn-results/scoreboard]

An ONNX target replays a corpus of its exporter, which is written unless one is given. With --live, it also runs the
scored cases that a corpus cannot hold. Each target gets so many seconds to confirm its causes of wrong results, the
largest first. Profiles narrow the standard level, and are added whole to the smoke level.
The folder keeps each level's corpora, reports and scripts of `repro`. What it holds is used as it is, and work that
was stopped goes on.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from conformance.harness.core.verdicts import Verdict
from conformance.harness.corpus.draft import workplace_of
from conformance.harness.corpus.manifest import Manifest
from conformance.harness.report.causes import causes_of
from conformance.harness.report.profiles import PROFILES, ProfileScore, profile_scores
from conformance.harness.report.report import Cause, Report, Result
from conformance.harness.report.text import lead, qualifiers
from conformance.harness.system.children import run_child
from conformance.harness.system.files import write_atomically
from conformance.harness.targets.registry import resolve
from tools.scoreboard_page import DATA, Board, Entry, Fault, Standing, pages

COMMAND = [sys.executable, "-m", "conformance"]


@dataclass(frozen=True)
class Survey:
    """What is measured on each target."""

    level: str
    profiles: list[str]
    folder: Path
    corpora: dict[str, Path]  # those that were given, by exporter
    live: bool


def command(*arguments: object) -> None:
    """A status of 1 only says that cases fail."""
    if subprocess.run([*COMMAND, *map(str, arguments)]).returncode not in (0, 1):
        raise SystemExit(f"rnn-conformance {arguments[0]} broke.")


def finished_run(out: Path, *options: object) -> Report:
    if (out / "journal.jsonl").exists():
        command("run", "--resume", "--out", out)
    elif not (out / "report.json").exists():
        command("run", *options, "--out", out)
    return Report.read(out / "report.json")


def corpus_of(exporter: str, survey: Survey, selection: list[str]) -> Path:
    corpus = survey.corpora.get(exporter, survey.folder / "-".join(["corpus", exporter, *survey.profiles]))
    if not corpus.exists():
        resume = ["--resume"] if workplace_of(corpus).exists() else []
        command("corpus", "--exporter", exporter, *selection, "--out", corpus, *resume)
    return corpus


def with_results(report: Report, more: list[Result]) -> Report:
    report.results = list({result.case: result for result in report.results + more}.values())
    report.causes = causes_of(report)
    return report


def report_of(target: str, survey: Survey) -> Report:
    folder = survey.folder / target
    if survey.level == "smoke" and survey.profiles:
        whole = report_of(target, replace(survey, level="standard", folder=survey.folder / "whole"))
        return with_results(report_of(target, replace(survey, profiles=[])), whole.results)
    selection = ["--level", survey.level, *(f"--profile={name}" for name in survey.profiles)]
    if not (exporter := getattr(resolve(target), "exporter", None)):
        return finished_run(folder, "--target", target, *selection)
    corpus = corpus_of(exporter, survey, selection)
    report = finished_run(folder / "replayed", "--target", target, *selection, "--corpus", corpus)
    left_out = [f"--case={each.case}" for each in report.results if each.scored and each.verdict == Verdict.SKIPPED]
    if survey.live and left_out:
        report.corpus = None
        with_results(report, finished_run(folder / "live", "--target", target, *left_out).results)
        report.write(folder / "report.json")
    return report


def confirmed(cause: Cause, folder: Path, deadline: float) -> bool | None:
    """Whether `repro` shows the failure without the suite, or None if it wrote no script in time."""
    out = folder / cause.target / "repro" / cause.smallest.replace("/", "_")
    if not (answer := out.with_name(f"{out.name}.confirmed")).exists():
        if (seconds := deadline - time.monotonic()) <= 0:
            return None
        shutil.rmtree(out, ignore_errors=True)
        words = ["repro", "--no-shrink", "--target", cause.target, "--case", cause.smallest, "--out", str(out)]
        if (status := run_child([*COMMAND, *words], env=os.environ, timeout=seconds).status) not in (0, 1):
            return None
        write_atomically(answer, str(status == 0))
    return answer.read_text() == "True"


def standing_of(score: ProfileScore) -> Standing:
    """A skipped case would cost its share, though the target may pass it."""
    judged = score.whole and not score.verdicts[Verdict.SKIPPED]
    return Standing(percent=score.percent if judged else None, size=score.size, verdicts=score.verdicts)


def entry_of(report: Report, survey: Survey, seconds: float) -> Entry:
    (name,), deadline = report.by_target(), time.monotonic() + seconds
    narrowed = bool(survey.profiles) and survey.level == "standard"
    return Entry(
        edition=report.edition,
        level=survey.level,
        lead=None if survey.profiles else lead(report, name),
        notes=qualifiers(report, name, report.score_of(name)),
        packages=report.environment.packages,
        profiles={key: standing_of(score) for key, score in profile_scores(report.results, report.edition).items()},
        not_run=[profile for profile in PROFILES if narrowed and profile not in survey.profiles],
        faults=[
            Fault(
                summary=cause.summary,
                cases=len(cause.cases),
                case=cause.smallest,
                confirmed=confirmed(cause, survey.folder, deadline),
            )
            for cause in report.causes
            if cause.verdict == Verdict.WRONG
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("target", nargs="*")
    parser.add_argument("--profile", action="append", choices=list(PROFILES), default=[])
    parser.add_argument("--level", choices=["smoke", "standard"], default="standard")
    parser.add_argument("--folder", type=Path, default=Path("rnn-results/scoreboard"))
    parser.add_argument("--corpus", action="append", type=Path, default=[])
    parser.add_argument("--live", action="store_true")
    parser.add_argument("--confirm", type=float, default=300, metavar="SECONDS")
    arguments = parser.parse_args()
    corpora: dict[str, Path] = {}
    for corpus in arguments.corpus:
        if (manifest := Manifest.read(corpus)).shims or (manifest.filtered and not arguments.profile):
            parser.error(f"{corpus} is not of a whole level without shims")
        corpora[manifest.exporter] = corpus.resolve()
    folder = arguments.folder.resolve() / arguments.level
    survey = Survey(arguments.level, arguments.profile, folder, corpora, arguments.live)
    for target in arguments.target:
        entry = entry_of(report_of(target, survey), survey, arguments.confirm)
        board = Board.read()
        board.targets[target] = entry
        write_atomically(DATA, board.model_dump_json(indent=1) + "\n")
    for path, text in pages().items():
        write_atomically(path, text)


if __name__ == "__main__":
    main()
