"""Badges: an SVG made offline, and a file for the shields.io endpoint badge."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from conformance.harness.core.errors import UsageError
from conformance.harness.core.verdicts import Score
from conformance.harness.report.profiles import profile_scores
from conformance.harness.report.report import Report, Result
from conformance.harness.report.templates import render
from conformance.harness.report.text import qualifiers, silently_wrong, single_line
from conformance.harness.system.files import write_atomically

_NOT_GREEN = 0.6  # the share whose colour is the best that a target with a silently wrong result gets
_COLOURS = ((1.0, "#2e7d32"), (0.9, "#557c14"), (_NOT_GREEN, "#9a6700"), (0.0, "#c62828"))
_CHARACTER_WIDTH, _PADDING = 6.4, 12


class _Badge(NamedTuple):
    stem: str
    label: str
    words: list[str]
    share: float | None


def _badges(report: Report, name: str, results: list[Result]) -> Iterator[_Badge]:
    """One for the level, unless the run was filtered, and one for each profile that was run whole."""
    total, stem, wrong = report.score_of(name), file_stem(name), silently_wrong(report, name)
    most = _NOT_GREEN if report.silently_wrong(name) else 1
    if not report.filtered:
        words = [f"{total.percent} {report.level}", wrong, f"{total.passed}/{total.counted} cases"]
        share = min(total.passed / (total.counted + total.blocked), most) if total.conclusive else None
        yield _Badge(stem, f"RNN conformance: {name}", [*words, *qualifiers(report, name, total)], share)
    for profile, own in profile_scores(results, report.edition).items():
        if own.whole:
            notes = qualifiers(report, name, Score.of(own.verdicts.elements()), operators=False)
            label = f"RNN {profile}, edition {report.edition}: {name}"
            words = [own.percent, f"{wrong} in the run", f"{own.fraction} cases", *notes]
            yield _Badge(f"{stem}.{profile}", label, words, min(float(own.share), most))


def refusal(report: Report) -> str | None:
    """Why this run cannot stand for a whole level, or even for a whole profile."""
    if reason := report.why_partial():
        return reason
    if report.filtered and not any(list(_badges(report, *each)) for each in report.by_target().items()):
        return f"the run was filtered to a part of the {report.level} level. Run it without --case or -k"
    return None


def write_badges(report: Report, source: Path, folder: Path) -> list[Path]:
    if reason := refusal(report):
        raise UsageError(f"No badge for {source}: {reason}.")
    files: dict[str, str] = {}
    for name, results in report.by_target().items():
        for badge in _badges(report, name, results):
            stem = badge.stem
            if (
                f"{stem.lower()}.svg" in map(str.lower, files)
                or (folder / f"{stem}.json").resolve() == source.resolve()
            ):
                raise UsageError(f"The badge of '{name}' would overwrite {folder / stem}.json. Rename the target.")
            files[f"{stem}.svg"], files[f"{stem}.json"] = _drawn(badge)
    for name, text in files.items():
        write_atomically(folder / name, text)
    return [folder / name for name in files]


def _drawn(badge: _Badge) -> tuple[str, str]:
    label, message, share = single_line(badge.label), single_line(", ".join(badge.words)), badge.share
    colour = "#666666" if share is None else next(colour for least, colour in _COLOURS if share >= least)
    left, right = (round(len(text) * _CHARACTER_WIDTH) + _PADDING for text in (label, message))
    endpoint = {"schemaVersion": 1, "label": label, "message": message, "color": colour.removeprefix("#")}
    picture = render("badge.svg", label=label, message=message, colour=colour, left=left, right=right)
    return picture, json.dumps(endpoint, indent=1) + "\n"


def file_stem(name: str) -> str:
    """A name that stays inside its folder on any system."""
    return re.sub(r"[^\w.+-]+", "_", name).strip(".")[:100] or "target"
