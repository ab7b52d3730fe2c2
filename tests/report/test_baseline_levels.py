"""A baseline from a report, and the level that it knows."""

import pytest

from conformance.harness.core.verdicts import Level
from conformance.harness.report.baseline import Baseline, update_baseline
from conformance.harness.report.report import Shard
from tests.support.reports import report, result


def test_a_report_becomes_a_baseline_of_its_own_level_and_edition(in_process, tmp_path):
    report(result("a", "wrong"), result("gru-uni-l1-f32"), edition=1).write(tmp_path / "report.json")
    assert in_process("baseline", "report.json", "--out", "known.toml")[0] == 0
    due = Baseline(edition=1, level="smoke", target={"acme": {"rnn/values/a": "wrong"}})
    assert Baseline.read(tmp_path / "known.toml") == due


@pytest.mark.parametrize(
    ("facts", "out", "words"),
    [
        ({"complete": False}, "known.toml", "interrupted"),
        ({"shard": Shard(index=1, count=2, plan="", total=4)}, "known.toml", "Merge all the shards"),
        ({"edition": 99}, "known.toml", "Upgrade"),
        ({}, "report.json", "would be lost"),
    ],
)
def test_a_report_that_cannot_serve_is_refused(in_process, tmp_path, facts, out, words):
    report(result("a"), **facts).write(tmp_path / "report.json")
    status, output = in_process("baseline", "report.json", "--out", out)
    assert status == 2 and words in output and not (tmp_path / "known.toml").exists()


@pytest.mark.parametrize(
    ("opening", "level", "due"),
    [
        ("", "smoke", "smoke"),
        ('level = "smoke"', "standard", "standard"),
        ('level = "Standard"  # mine', "smoke", "standard"),
        ("format = 1", "smoke", None),
        ("format = 1", "standard", "standard"),
    ],
)
def test_an_update_never_lowers_the_level(tmp_path, opening, level, due):
    (path := tmp_path / "known.toml").write_text(opening)
    update_baseline(path, report(result("a", "wrong")).model_copy(update={"level": Level(level)}))
    assert Baseline.read(path).level == due and ("# mine" in path.read_text()) == ("# mine" in opening)


def test_a_level_above_the_baselines_is_refused(in_process, tmp_path):
    (tmp_path / "known.toml").write_text('level = "smoke"')
    status, output = in_process("run", "--baseline", "known.toml", "--level", "standard")
    assert status == 2 and "known.toml was recorded at the smoke level" in output


def test_an_update_of_a_few_cases_leaves_the_level(tmp_path):
    (path := tmp_path / "known.toml").write_text('level = "smoke"')
    update_baseline(path, report(result("a"), filtered=True).model_copy(update={"level": Level.STANDARD}))
    assert Baseline.read(path).level == "smoke"
