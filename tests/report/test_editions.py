"""Cases of a later edition turn no older baseline, and no diff, red."""

import pytest

from conformance.harness.core.errors import UsageError
from conformance.harness.report.baseline import Baseline, update_baseline
from conformance.harness.report.editions import CURRENT, edition_of
from conformance.harness.report.report import Shard
from tests.support.reports import report, result

OLD, OTHER = "gru-uni-l1-f32", "gru-uni-l1-f64"
FIRST = f'format = 1\n[target.acme]\n"rnn/values/{OLD}" = "error"\n[target.clean]\n'
WHOLE = [result(OLD, "error"), result("later", "wrong"), result(OLD, target="Clean")]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "baseline.toml").write_text(FIRST)
    return tmp_path / "baseline.toml"


def test_the_edition_of_an_id():
    ids = [f"rnn/values/{OLD}", "rnn/properties/drawn-gru-uni-l1-f32-t9", "rnn/values/later"]
    assert [edition_of(case) for case in ids] == [1, 1, CURRENT]


@pytest.mark.parametrize(
    ("opening", "found", "new", "differs"),
    [
        ("", result("later", "crash"), True, False),
        ("", result("later", "blocked", "absent"), True, False),
        ("", result("later"), False, False),
        ("", result("later", "skipped"), False, False),
        ("", result(OTHER, "crash"), False, True),
        ("", result("later", "crash", "clean"), False, True),
        ("", result("later", "pass", "clean"), False, True),
        (f"edition = {CURRENT}\n", result("later", "crash"), False, True),
    ],
)
def test_only_a_later_failure_without_an_entry_is_new(path, opening, found, new, differs):
    path.write_text(f'{opening}{FIRST}"rnn/values/later" = "error"\n')
    judged = Baseline.read(path).judge(found)
    assert (judged.new, judged.differs) == (new, differs)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"edition = {CURRENT + 1}\nunheard_of = 1", "Upgrade rnn-conformance"),
        ("edition = 0", "edition: Input should be greater"),
        ("edition = true", "edition: Input should be a valid integer"),
    ],
)
def test_an_unknown_edition_is_refused(path, line, words):
    path.write_text(f"{line}\n{FIRST}")
    with pytest.raises(UsageError, match=words):
        update_baseline(path, report(*WHOLE))


def test_a_new_baseline_is_of_this_edition(tmp_path):
    update_baseline(tmp_path / "new.toml", report(result(OLD), filtered=True))
    assert Baseline.read(tmp_path / "new.toml").edition == CURRENT


@pytest.mark.parametrize("text", ["", "\ufeff\r\n# to be filled\r\n", FIRST])
def test_a_pass_that_any_update_has_seen_cannot_regress_unnoticed(path, text):
    path.write_text(text)
    update_baseline(path, report(result("later"), filtered=True))
    assert Baseline.read(path).judge(result("later", "wrong")).differs
    assert not Baseline.read(path).judge(result("later")).differs
    update_baseline(path, report(result(OLD, "error"), result("later"), result(OLD, target="clean")))
    assert '"pass"' not in path.read_text() and Baseline.read(path).judge(result("later", "wrong")).differs


def test_a_whole_update_raises_the_edition(path):
    path.write_text(f'edition = 1  # mine\n{FIRST}"rnn/values/gone" = "error"\n')
    update_baseline(path, report(*WHOLE), lambda case: "gone" not in case)
    assert f"edition = {CURRENT}  # mine\n" in path.read_text()


@pytest.mark.parametrize(
    "run",
    [
        report(*WHOLE, complete=False),
        report(*WHOLE, filtered=True),
        report(*WHOLE, shard=Shard(index=1, count=2, plan="p", total=6)),
        report(*WHOLE[1:]),
        report(*WHOLE[:2]),
        report(*WHOLE[1:], result(OLD, "skipped")),
        report(*WHOLE[:2], result(OLD, "skipped", "clean")),
    ],
    ids=["interrupted", "filtered", "shard", "entry left", "target left", "entry skipped", "target skipped"],
)
def test_a_partial_update_keeps_the_edition(path, run):
    update_baseline(path, run)
    assert "edition" not in path.read_text() and Baseline.read(path).target["acme"]["rnn/values/later"] == "wrong"


def test_diff_sets_the_newer_editions_cases_apart(in_process, tmp_path):
    report(result(OLD), edition=1).write(tmp_path / "first.json")
    report(result(OLD), edition=CURRENT).write(tmp_path / "fewer.json")
    report(result(OLD), result("later", "wrong"), edition=CURRENT).write(tmp_path / "second.json")
    report(result(OLD), result(OTHER), result("later", "wrong"), edition=CURRENT).write(tmp_path / "more.json")
    apart = f"Only in edition {CURRENT} (1)\n  rnn/values/later on acme: wrong\n"
    for pair in (["first.json", "second.json"], ["second.json", "first.json"]):
        status, output = in_process("diff", *pair)
        assert status == 0 and apart in output and "All 1 verdicts" in output and "edition: " in output
    status, output = in_process("diff", "first.json", "more.json")
    assert status == 1 and apart in output and f"Only in the second (1)\n  rnn/values/{OTHER}" in output
    assert in_process("diff", "fewer.json", "second.json")[0] == 1
