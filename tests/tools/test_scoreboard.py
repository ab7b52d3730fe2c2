"""The scoreboard never shows a part of the standard level as if it were the whole."""

from conformance.harness.report.causes import causes_of
from conformance.harness.report.editions import CURRENT, listed
from conformance.harness.report.text import lead
from tests.support.reports import report, result
from tools import scoreboard_page
from tools.scoreboard import Survey, entry_of
from tools.scoreboard_page import Board, Entry, Standing

PACKAGES = {"torch": "2.13.0", "onnx": "1", "onnxscript": "1", "onnxruntime": "1"}


def entry(level, percent, passes):
    standing = Standing(percent=percent, size=50, verdicts={"pass": passes})
    return Entry(edition=CURRENT, level=level, packages=PACKAGES, profiles={"float16": standing}, not_run=[], faults=[])


def test_a_target_measured_at_the_smoke_level_is_marked_and_not_pictured(monkeypatch):
    board = Board(targets={"onnxruntime": entry("standard", "100%", 50), "onnx-reference": entry("smoke", None, 2)})
    monkeypatch.setattr(Board, "read", lambda: board)
    page, picture = scoreboard_page.pages().values()
    assert "| onnxruntime | 100% (50/50) |" in page
    assert "| onnx-reference, smoke level only | 2/2 |" in page
    assert "onnxruntime" in picture
    assert "onnx-reference" not in picture


def test_a_whole_profile_beside_the_smoke_level_is_named_and_scored(monkeypatch):
    board = Board(targets={"onnx-reference": entry("smoke", "50%", 25)})
    monkeypatch.setattr(Board, "read", lambda: board)
    page, picture = scoreboard_page.pages().values()
    assert "| onnx-reference, smoke level and float16 | 50% (25/25) |" in page
    assert "onnx-reference" not in picture


def test_the_page_leads_as_the_report_does_and_marks_what_it_cannot_compare(monkeypatch, tmp_path):
    cases = [case for case, each in listed().items() if each.profile == "float16"]
    verdicts = ["wrong", "skipped", *["pass"] * (len(cases) - 2)]
    results = [
        result("", v, "onnxruntime").model_copy(update={"case": c}) for c, v in zip(cases, verdicts, strict=True)
    ]
    found = report(*results)
    found.environment.packages, found.causes = PACKAGES, causes_of(found)
    new = entry_of(found, Survey("standard", [], tmp_path, {}, live=False), seconds=0)
    old = entry("standard", "100%", 50).model_copy(update={"edition": 2})
    monkeypatch.setattr(Board, "read", lambda: Board(targets={"onnx-reference": old, "onnxruntime": new}))
    page, picture = scoreboard_page.pages().values()
    rows = [line for line in page.splitlines() if line.startswith("| onnx")]
    assert rows[0] == f"| onnxruntime | {lead(found, 'onnxruntime')} | 1 skipped |" and "1 silently wrong" in rows[0]
    assert f"| onnxruntime | {len(cases) - 2}/{len(cases)}, 1 skipped |" in rows
    assert "| onnx-reference, edition 2 | 100% (50/50) |" in rows and "onnx-reference" not in picture
    assert f"| {cases[0]} | not tried |" in page
