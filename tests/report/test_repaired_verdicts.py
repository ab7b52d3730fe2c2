"""A verdict from a repaired artifact turns no older baseline, and no diff, red."""

import shutil
from pathlib import Path

import pytest

from conformance.harness.report.baseline import Baseline, update_baseline
from conformance.harness.report.changes import additions, changes
from tests.support.reports import report, result

DATA = Path(__file__).parent.parent / "data"
NAME = "tanh-uni-l1-f32"
CASE = f"rnn/values/{NAME}"


@pytest.mark.parametrize("release", ["release-1", "release-2"])
def test_a_released_baseline_holds_until_it_has_seen_the_artifact(release, tmp_path):
    path = Path(shutil.copy(DATA / release / "baseline.toml", tmp_path))
    wrong = result(NAME, "wrong", "flawed", repaired=True)
    judged = Baseline.read(path).judge(wrong)
    assert (judged.new, judged.differs) == (True, False)
    assert Baseline.read(path).judge(result(NAME, "wrong", "flawed")).differs
    assert Baseline.read(path).judge(wrong, shimmed=True).differs
    update_baseline(path, report(result(NAME, target="flawed", repaired=True), filtered=True))
    assert Baseline.read(path).judge(wrong).differs


@pytest.mark.parametrize(
    ("edition", "known", "verdict", "new", "differs"),
    [
        (2, "blocked", "pass", True, False),
        (2, "blocked", "crash", True, False),
        (2, None, "pass", False, False),
        (2, "error", "wrong", False, True),
        (3, "blocked", "pass", False, True),
        (3, None, "wrong", False, True),
    ],
)
def test_only_what_the_upgrade_changed_is_new(edition, known, verdict, new, differs):
    now = result(NAME, verdict, repaired=True)
    judged = Baseline(edition=edition, target={"acme": {CASE: known} if known else {}}).judge(now)
    assert (judged.new, judged.differs) == (new, differs)
    pair = report(result(NAME, known or "pass"), edition=edition), report(now)
    for old, later in (pair, pair[::-1]):
        assert (bool(additions(old, later)), bool(changes(old, later))) == (new, differs)
