import os
import subprocess
import sys

import pytest

from conformance.harness.core.errors import UsageError
from conformance.harness.report.baseline import Baseline, update_baseline
from tests.conftest import ROOT
from tests.support.reports import HOSTILE, report, result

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
        "acme": {"rnn/values/a": "error", "rnn/values/b": "error", "rnn/values/uncovered": "crash"}
        | {"rnn/values/c": "pass"},  # which is newer than the file's edition
        "other": {"rnn/values/a": "error"},
    }


def test_any_change_differs_and_a_stale_entry_is_named(path):
    path.write_text(EDITED)
    judge = Baseline.read(path).judge
    assert not judge(result("b", "wrong")).differs
    assert all(
        judge(each).differs
        for each in (result("c", "wrong"), result("gru-uni-l1-f32", "fallback"), result("gru-uni-l1-f32", "blocked"))
    )
    assert judge(result("b")).differs and "stale" in judge(result("b")).expected.reason


def test_a_malformed_baseline_is_not_overwritten(path):
    path.write_text(EDITED.replace("crash", "crush"))
    with pytest.raises(UsageError, match=r"baseline\.toml: target acme rnn/values/uncovered"):
        update_baseline(path, report(result("a")))
    assert "crush" in path.read_text()


def test_an_update_drops_cases_that_are_gone_but_not_their_comments(path):
    def exists(case):
        return case not in ("rnn/values/a", "rnn/values/c")

    path.write_text(EDITED.replace('"error"\n', '"error"  #: ours\n'))
    assert Baseline.read(path).orphans(exists) == ["rnn/values/a", "rnn/values/c"]
    update_baseline(path, report(result("b", "wrong")), exists)
    assert Baseline.read(path).target == {
        "acme": {"rnn/values/b": "wrong", "rnn/values/uncovered": "crash"},
        "other": {},
    }
    assert '# about c\n# ticket 8\n[target."acme"]' in path.read_text() and "#: ours" not in path.read_text()


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ('[target.a]  # c\n"x" = "error"', '# above\n[target."a"]  # c\n"x" = "error"'),
        ("[ 'target' . 'A' ]# c\nx = 'error'", '# above\n[target."A"]  # c\n"x" = "error"'),
        ("[target.a]  # c", '# above\n[target."a"]  # c'),
        ("[target]  # c", "# above\n[target]  # c"),
        ('[target]  # c\n[target.a]  # d\nx = "error"', '[target]  # c\n\n[target."a"]  # d'),
        ('[target.a]  # d\nx = "error"\n[target]  # c', '[target]  # c\n\n# above\n[target."a"]  # d'),
        ('[target]  # c\na = { x = "error" }  # d', '[target]  # c\n\n[target."a"]  # d\n"x" = "error"'),
        ('target = { a = { x = "error" } }  # c', "# above\n[target]  # c"),
        ("target.a = {}  # c", '# above\n[target."a"]  # c'),
        ('target.a.x = "error"  # c\ntarget.a.y = "wrong"  # d', '# above\n"x" = "error"  # c\n"y" = "wrong"  # d'),
        ('[target]  # c\na.x = "error"  # d', '"x" = "error"  # d'),
        ('[target.a]  # c\nx = "error"\n[target.A]  # d\nX = "wrong"  # e', '"x" = "wrong"  # e'),
        ('[target."a#]"]  # c\nx = """\nerror"""  # d', '[target."a#]"]  # c\n"x" = "error"  # d'),
        ('[target.""]  # c\n"" = "error"  # d', '[target.""]  # c\n"" = "error"  # d'),
    ],
)
def test_comments_stay_in_every_spelling_of_a_table(path, text, kept):
    path.write_text(f"format = 1\n# above\n{text}")
    before = Baseline.read(path).target
    update_baseline(path, report(result("a", "error")))
    written = path.read_text()
    assert f"\n{kept}\n" in written
    assert all(written.count(comment) == text.count(comment) for comment in ("# c", "# d", "# e"))
    assert Baseline.read(path).target == {**before, "acme": {"rnn/values/a": "error"}}
    update_baseline(path, report(result("a", "error")))
    assert path.read_text() == written


UPDATER = """
import pathlib, sys
from conformance.harness.report.baseline import update_baseline
from tests.support.reports import report, result
print(flush=True)
sys.stdin.read()
for number in range(25):
    update_baseline(pathlib.Path(sys.argv[1]), report(result(number, "error", sys.argv[2])))
"""


def test_updaters_with_their_own_temporary_folders_lose_nothing(path, tmp_path_factory):
    (link := tmp_path_factory.mktemp("elsewhere") / "link.toml").symlink_to(path)
    updaters = [
        subprocess.Popen(
            [sys.executable, "-c", UPDATER, file, name],
            cwd=ROOT,
            env={**os.environ, "TMPDIR": str(tmp_path_factory.mktemp(name))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for name, file in (("a", path), ("b", path), ("c", link))
    ]
    for updater in updaters:
        updater.stdout.readline()
    for updater in updaters:
        updater.stdin.close()
    assert [updater.wait(400) for updater in updaters] == [0, 0, 0]
    assert {name: len(cases) for name, cases in Baseline.read(path).target.items()} == dict.fromkeys("abc", 25)
    assert list(path.parent.iterdir()) == [path]


def test_a_pipe_is_no_baseline_to_update(path):
    os.mkfifo(path)
    with pytest.raises(UsageError, match="a pipe or a device"):
        update_baseline(path, report(result("a")))
