import pytest

from conformance.harness.errors import UsageError
from conformance.harness.results.baseline import Baseline, update_baseline
from tests.reports import HOSTILE, report, result

EDITED = """# ours, really
format = 1

# about acme
[target."acme"]  # the heading
# about b
"rnn/values/b" = "Wrong"  # ticket 7
# about c
"rnn/values/c" = "error"  # ticket 8
"rnn/values/uncovered" = "crash"

# about the other
[target.other]
"rnn/values/a" = "error"
# the end
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "baseline.toml"


def test_a_new_baseline_is_sorted_and_steady(path):
    run = report(result("z", "wrong"), result("m"), result("a", "error", HOSTILE, HOSTILE), result("a", "fallback"))
    update_baseline(path, run)
    text = path.read_text()
    assert text.endswith(
        '"rnn/values/a" = "fallback"  #: why it is fallback\n"rnn/values/z" = "wrong"  #: why it is wrong\n'
    )
    assert not any(Baseline.read(path).judge(each).differs for each in run.results)
    update_baseline(path, run)
    assert path.read_text() == text


@pytest.mark.parametrize("saved", [EDITED.encode(), EDITED.replace("\n", "\r\n").encode("utf-8-sig")])
def test_an_update_keeps_comments_and_what_it_did_not_run(path, saved):
    path.write_bytes(saved)
    update_baseline(
        path, report(result("a", "error"), result("b", "error"), result("c"), result("uncovered", "skipped"))
    )
    text = path.read_text()
    assert '# about b\n"rnn/values/b" = "error"  # ticket 7\n' in text
    assert '# about the other\n[target."other"]' in text
    for comment in ("ours, really", "about acme", "the heading", "about c", "ticket 8", "the end"):
        assert text.count(f"# {comment}") == 1
    assert Baseline.read(path).target == {
        "acme": {"rnn/values/a": "error", "rnn/values/b": "error", "rnn/values/uncovered": "crash"},
        "other": {"rnn/values/a": "error"},
    }


def test_any_change_differs_and_a_stale_entry_is_named(path):
    path.write_text(EDITED)
    judge = Baseline.read(path).judge
    assert not judge(result("b", "wrong")).differs
    assert all(
        judge(each).differs for each in (result("c", "wrong"), result("new", "fallback"), result("new", "blocked"))
    )
    assert judge(result("b")).differs and "stale" in judge(result("b")).expected.reason


def test_a_malformed_baseline_is_not_overwritten(path):
    path.write_text(EDITED.replace("crash", "crush"))
    with pytest.raises(UsageError, match=r"baseline\.toml: target acme rnn/values/uncovered"):
        update_baseline(path, report(result("a")))
    assert "crush" in path.read_text()
