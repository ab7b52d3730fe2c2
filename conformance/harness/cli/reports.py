"""The commands that read reports. None of them imports torch."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from conformance.harness.core.errors import UsageError

Reports = Annotated[list[Path], Argument(metavar="REPORT.json...")]
OneReport = Annotated[Path, Argument(metavar="REPORT.json")]


class Format(StrEnum):
    HTML = "html"
    MARKDOWN = "markdown"
    JUNIT = "junit"


def _refuse_to_overwrite(out: Path, sources: list[Path]) -> None:
    if os.path.isfile(out) and os.path.realpath(out) in map(os.path.realpath, sources):
        raise UsageError(f"--out {out} is one of the reports, which would be lost. Choose another file.")


def report(
    reports: Reports,
    form: Annotated[Format, Option("--format", case_sensitive=False, help="What to write.")] = Format.HTML,
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to write (default: standard output).")] = None,
) -> None:
    """Turn report.json into HTML, Markdown or JUnit XML. Several reports are shown side by side."""
    from conformance.harness.report.pages import FORMATS
    from conformance.harness.report.report import Report
    from conformance.harness.system.files import write_atomically

    text = FORMATS[form]([Report.read(path) for path in reports])
    if out is None:
        print(text, end="")
        return
    _refuse_to_overwrite(out, reports)
    write_atomically(out, text)


def badge(
    source: OneReport, out: Annotated[Path, Option(metavar="DIR", help="The folder for the badges.")] = Path("badges")
) -> None:
    """Make score badges from a report. Each target and whole profile gets an SVG and a shields.io JSON file."""
    from conformance.harness.report.badge import write_badges
    from conformance.harness.report.report import Report

    print("\n".join(map(str, write_badges(Report.read(source), source, out))))


def baseline(
    source: OneReport, out: Annotated[Path, Option(metavar="FILE", help="The baseline to write or update.")]
) -> None:
    """Record a report's verdicts as a baseline, as `run --update-baseline` would have."""
    from conformance.harness.report.baseline import update_baseline
    from conformance.harness.report.editions import CURRENT
    from conformance.harness.report.report import Report

    _refuse_to_overwrite(out, [source])
    found = Report.read(source)
    if reason := found.why_partial():
        raise UsageError(f"No baseline from {source}: {reason}.")
    if found.edition > CURRENT:
        raise UsageError(f"{source} is of edition {found.edition}, newer than our {CURRENT}. Upgrade rnn-conformance.")
    update_baseline(out, found)
    print(f"{len(found.results)} verdicts are recorded in {out}")


def diff(old: Annotated[Path, Argument(metavar="A.json")], new: Annotated[Path, Argument(metavar="B.json")]) -> None:
    """Show what changed between two reports. Exits 1 if a verdict changed, and 2 if a report is incomplete."""
    from conformance.harness.report.changes import additions, changed_settings, changes
    from conformance.harness.report.report import Report

    first, second = Report.read(old), Report.read(new)
    groups = changes(first, second)
    for line in changed_settings(first, second):
        print(line)
    for kind, lines in (groups | additions(first, second)).items():
        print(f"{kind} ({len(lines)})", *lines, sep="\n  ")
    if stopped := [str(path) for path, each in ((old, first), (new, second)) if not each.complete]:
        raise UsageError(f"{stopped[0]} is incomplete: its run stopped early, and some cases have no verdict.")
    if not groups:
        print(f"All {min(len(first.results), len(second.results))} verdicts are the same.")
    raise Exit(int(bool(groups)))


def merge(reports: Reports, out: Annotated[Path, Option(metavar="FILE", help="The joined report.")]) -> None:
    """Join the reports of a run that --shard split up."""
    from conformance.harness.report import shards
    from conformance.harness.report.report import Report
    from conformance.harness.report.text import printable
    from conformance.harness.system.files import is_stream

    _refuse_to_overwrite(out, reports)
    merged = shards.merge([(path, Report.read(path)) for path in reports])
    merged.write(out)
    lines = [*merged.notes, f"{len(merged.results)} verdicts from {len(reports)} shards are in {out}"]
    print(*map(printable, lines), sep="\n", file=sys.stderr if is_stream(out) else sys.stdout)
