"""docs/scoreboard.json, and the page and the picture that show it."""

from html import escape
from pathlib import Path

from pydantic import BaseModel

from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.editions import CURRENT
from conformance.harness.report.markdown import table
from conformance.harness.report.profiles import PROFILES
from conformance.harness.targets.adapters import by_name
from conformance.harness.targets.registry import resolve

DOCS = Path(__file__).resolve().parent.parent / "docs"
DATA = DOCS / "scoreboard.json"
INTRODUCTION = """# Vendors' scoreboard

Each target's [score](scoring.md#verdicts) at the standard level. The ONNX targets
replay a [corpus](corpus.md), which skips the cases that files cannot hold. `scripts/test -m scoreboard` measures them
again and writes this page, which takes hours on 2 cores.
"""
BY_PROFILE = """## By profile

A cell has the [profile's](scoring.md#profiles) score, which weighs requirements and not cases, and then the passes out
of its cases. A blocked case counts as a failure here. A profile has no score where the route cannot express all of it,
the corpus skips a part, or the target took only the smoke level. Such counts do not compare with the others', and nor
do the cells of an earlier [edition](formats.md#editions), which has other cases and no repaired artifacts.
"""
FAULTS = """## Wrong results

Each [cause](scoring.md#causes) of `wrong` verdicts. Where it is confirmed, the script that
`rnn-conformance repro --target T --case CASE` writes showed the same failure without the suite. Among the smoke
level's few cases, one cause may hold several faults.
"""
_CONFIRMED = {True: "yes", False: "no", None: "not tried"}
_CELL, _ROW, _LEFT, _TOP = 78, 24, 150, 42


class Standing(BaseModel):
    percent: str | None
    size: int
    verdicts: dict[Verdict, int]

    def __str__(self) -> str:
        counts = f"{self.verdicts.get(Verdict.PASS, 0)}/{sum(self.verdicts.values())}"
        for apart in (Verdict.BLOCKED, Verdict.SKIPPED):
            counts += f", {self.verdicts[apart]} {apart}" if self.verdicts.get(apart) else ""
        return f"{self.percent} ({counts})" if self.percent else counts


class Fault(BaseModel):
    summary: str
    cases: int
    case: str
    confirmed: bool | None


class Entry(BaseModel):
    edition: int
    level: str = "standard"
    lead: str | None = None  # what the report of a whole level says first
    notes: list[str] = []
    packages: dict[str, str]
    profiles: dict[str, Standing]
    not_run: list[str]
    faults: list[Fault]

    @property
    def note(self) -> str:
        earlier = f", edition {self.edition}" if self.edition < CURRENT else ""
        if self.level == "standard":
            return earlier
        whole = [name for name, standing in self.profiles.items() if standing.percent]
        return earlier + (f", {self.level} level and {', '.join(whole)}" if whole else f", {self.level} level only")


class Board(BaseModel):
    targets: dict[str, Entry] = {}

    @classmethod
    def read(cls) -> "Board":
        return cls.model_validate_json(DATA.read_bytes()) if DATA.exists() else cls()

    @property
    def profiles(self) -> list[str]:
        return [name for name in PROFILES if any(name in entry.profiles for entry in self.targets.values())]


def _page(board: Board) -> str:
    leads = [[name + e.note, e.lead, ", ".join(e.notes)] for name, e in board.targets.items() if e.lead]
    lines = [INTRODUCTION, *(table(["Target", "Score", "Notes"], leads) if leads else []), BY_PROFILE]
    shown = board.profiles
    for part in (shown[: len(shown) // 2], shown[len(shown) // 2 :]):
        cells = {
            name + entry.note: [
                str(entry.profiles.get(each, "not run" if each in entry.not_run else "-")) for each in part
            ]
            for name, entry in board.targets.items()
        }
        lines += table(["Target", *part], [[name, *row] for name, row in cells.items()])
    shipped = [name for name, reference in by_name().items() if reference.startswith("conformance.")]
    if absent := [f"`{name}`" for name in shipped if name not in board.targets]:
        lines.append(f"Not measured: {', '.join(absent)}.\n")
    rows = [[name, str(entry.edition), _versions(name, entry)] for name, entry in board.targets.items()]
    lines += [*table(["Target", "Edition", "Versions"], rows), FAULTS]
    for name, entry in board.targets.items():
        rows = [[str(f.cases), f.summary, f.case, _CONFIRMED[f.confirmed]] for f in entry.faults]
        lines += [
            f"### {name}{entry.note}\n",
            *(table(["Cases", "Cause", "Smallest case", "Confirmed"], rows) if rows else ["None.\n"]),
        ]
    return "\n".join(lines)


def _versions(name: str, entry: Entry) -> str:
    target = resolve(name)
    exporters = ["onnx", "onnxscript"] if hasattr(target, "exporter") else []
    own = ["torch", *exporters, *target.requires]
    return ", ".join(f"{package} {entry.packages[package]}" for package in own)


def _picture(board: Board) -> str:
    latest = max((entry.edition for entry in board.targets.values()), default=CURRENT)
    scored = {name: e for name, e in board.targets.items() if (e.level, e.edition) == ("standard", latest)}
    shown = [p for p in board.profiles if any(getattr(e.profiles.get(p), "percent", None) for e in scored.values())]
    width, height = _LEFT + _CELL * len(shown), _TOP + _ROW * len(scored)
    parts = [f'<rect width="{width}" height="{height}" fill="#fff"/>']
    for column, profile in enumerate(shown):
        words = profile.replace("-", "-\n", 1).split("\n")
        for line, word in enumerate(words, 3 - len(words)):
            parts.append(f'<text x="{_LEFT + _CELL * column + _CELL // 2}" y="{3 + 15 * line}">{word}</text>')
    for row, (name, entry) in enumerate(scored.items()):
        top = _TOP + _ROW * row
        parts.append(f'<text x="6" y="{top + 16}" text-anchor="start" font-weight="bold">{escape(name)}</text>')
        for column, profile in enumerate(shown):
            if percent := getattr(entry.profiles.get(profile), "percent", None):
                left, hue = _LEFT + _CELL * column, round(float(percent.rstrip("%")) ** 2 / 80)
                size = f'width="{_CELL - 2}" height="{_ROW - 2}"'
                parts.append(f'<rect x="{left}" y="{top}" {size} fill="hsl({hue},60%,82%)"/>')
                parts.append(f'<text x="{left + _CELL // 2}" y="{top + 16}">{percent}</text>')
    style = 'font-family="sans-serif" font-size="12" text-anchor="middle"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {style}>', *parts, "</svg>\n"]
    )


def pages() -> dict[Path, str]:
    board = Board.read()
    return {DOCS / "scoreboard.md": _page(board), DOCS / "scoreboard.svg": _picture(board)}
