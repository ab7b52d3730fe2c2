"""Badges: an SVG made offline, and a file for the shields.io endpoint badge."""

import json
import re
from pathlib import Path

from conformance.harness.errors import UsageError
from conformance.harness.files import write_atomically
from conformance.harness.results.report import Report, score
from conformance.harness.results.templates import render
from conformance.harness.results.text import qualifiers, single_line

_COLOURS = ((1.0, "#2e7d32"), (0.9, "#557c14"), (0.6, "#9a6700"), (0.0, "#c62828"))
_CHARACTER_WIDTH, _PADDING = 6.4, 12


def refusal(report: Report) -> str | None:
    """Why this run cannot stand for a whole level."""
    if not report.complete:
        return "the run was interrupted, or some cases got no verdict"
    if report.shard is not None and report.shard.count > 1:
        return f"it is only shard {report.shard}. Merge all the shards first"
    if report.filtered:
        return f"the run was filtered to a part of the {report.level} level. Run it without --case or -k"
    return None


def write_badges(report: Report, source: Path, folder: Path) -> list[Path]:
    if reason := refusal(report):
        raise UsageError(f"No badge for {source}: {reason}.")
    files: dict[str, str] = {}
    for name, results in report.by_target().items():
        total, stem = score(results), file_stem(name)
        if f"{stem.lower()}.svg" in map(str.lower, files) or (folder / f"{stem}.json").resolve() == source.resolve():
            raise UsageError(f"The badge of '{name}' would overwrite {folder / stem}.json. Rename the target.")
        label = single_line(f"RNN conformance: {name}")
        counts = f"{total.passed}/{total.counted} cases"
        message = single_line(", ".join([f"{total.percent} {report.level}", counts, *qualifiers(report, name, total)]))
        share = total.passed / total.counted if total.counted else None
        colour = "#666666" if share is None else next(colour for least, colour in _COLOURS if share >= least)
        left, right = (round(len(text) * _CHARACTER_WIDTH) + _PADDING for text in (label, message))
        files[f"{stem}.svg"] = render("badge.svg", label=label, message=message, colour=colour, left=left, right=right)
        endpoint = {"schemaVersion": 1, "label": label, "message": message, "color": colour.removeprefix("#")}
        files[f"{stem}.json"] = json.dumps(endpoint, indent=1) + "\n"
    for name, text in files.items():
        write_atomically(folder / name, text)
    return [folder / name for name in files]


def file_stem(name: str) -> str:
    """A name that stays inside its folder on any system."""
    return re.sub(r"[^\w.+-]+", "_", name).strip(".")[:100] or "target"
