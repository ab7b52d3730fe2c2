"""The scoreboard never shows a part of the standard level as if it were the whole."""

from tools import scoreboard_page
from tools.scoreboard_page import Board, Entry, Standing

PACKAGES = {"torch": "2.13.0", "onnx": "1", "onnxscript": "1", "onnxruntime": "1"}


def entry(level, percent, passes):
    standing = Standing(percent=percent, size=50, verdicts={"pass": passes})
    return Entry(edition=2, level=level, packages=PACKAGES, profiles={"float16": standing}, not_run=[], faults=[])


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
