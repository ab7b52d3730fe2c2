"""The support matrix: what works on each target, by profile and by feature."""

from collections.abc import Sequence
from dataclasses import dataclass

from conformance.harness.core.verdicts import Score, Verdict
from conformance.harness.report.editions import profile_of
from conformance.harness.report.profiles import PLAIN, PROFILES, ProfileScore, profile_scores
from conformance.harness.report.report import Result

# Each is counted within float32 inference, by an axis and its values.
_FEATURES: dict[str, tuple[str, tuple[object, ...]]] = {
    "RNN with tanh": ("type", ("tanh",)),
    "RNN with relu": ("type", ("relu",)),
    "GRU": ("type", ("gru",)),
    "LSTM": ("type", ("lstm",)),
    "LSTM with a projection": ("type", ("lstmp",)),
    "bidirectional": ("direction", ("bi",)),
    "stacked layers": ("layers", (2, 3, 6)),
    "cells": ("module", ("cell",)),
    "batch first": ("batch_first", (True,)),
    "unbatched": ("batched", (False,)),
    "no bias": ("bias", (False,)),
}


@dataclass(frozen=True)
class Cell:
    text: str = ""
    standing: str = ""  # all, some (at least half) or few of its cases pass, or all that do not stand apart
    apart: tuple[str, ...] = ()  # how many are blocked and skipped


@dataclass(frozen=True)
class Row:
    name: str
    cells: list[Cell]
    meaning: str = ""  # of a profile. A feature has none


def support_rows(columns: Sequence[tuple[Sequence[Result], int]]) -> list[Row]:
    """Each column is one target's results, with their edition. A row in which nothing ran is left out."""
    scores, rows = [profile_scores(*column) for column in columns], []
    plain = [[result for result in results if profile_of(result.case) == PLAIN] for results, _ in columns]
    for profile, meaning in PROFILES.items():
        rows.append(Row(profile, [_profile_cell(own.get(profile)) for own in scores], meaning))
        for name, (axis, values) in _FEATURES.items() if profile == PLAIN else ():
            cells = [_cell([r.verdict for r in results if r.axes.get(axis) in values]) for results in plain]
            rows.append(Row(name, cells))
    return [row for row in rows if any(cell.text for cell in row.cells)]


def _profile_cell(score: ProfileScore | None) -> Cell:
    return _cell(list(score.verdicts.elements()), str(score)) if score else Cell()


def _cell(verdicts: list[Verdict], text: str = "") -> Cell:
    if not verdicts:
        return Cell()
    total = Score.of(verdicts)
    failing = "some" if 2 * total.passed >= total.counted else "few"
    standing = failing if total.passed < total.counted else "apart" if total.counted < len(verdicts) else "all"
    apart = [f"{count} {word}" for word, count in (("blocked", total.blocked), ("skipped", total.skipped)) if count]
    return Cell(text or f"{total.passed} of {len(verdicts)} pass", standing, tuple(apart))
