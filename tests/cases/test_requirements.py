"""A requirement behaves as a pytest user expects, and only a maintainer can accept a snapshot."""

import re
import subprocess
import sys

import pytest

from conformance.harness.report.report import Report
from tests.conftest import ROOT, adapter
from tests.support.runs import GRU, NESTED_PYTEST, copy_suite, plan_here

ADDED = """
import pytest
import torch

from conformance.kit import cases, check_values, each_kind

gru = cases(list(each_kind(kinds=["gru"])))


def use(case, target):
    check_values(target, case.model(), case.inputs(), case.inputs())


@gru
def test_asserts(case, target):
    use(case, target)
    assert case.config.kind == "lstm"


@gru
def test_close(case, target):
    use(case, target)
    torch.testing.assert_close(torch.ones(1), torch.zeros(1))


@gru
def test_fails(case, target):
    pytest.fail("it says no")


@gru
def test_skips(case, target):
    pytest.skip("not today")


@gru
def test_imports(case, target):
    pytest.importorskip("no_such_module")


@pytest.mark.skip(reason="marked")
@gru
def test_marked(case, target):
    raise KeyError


def test_bare(case, target):
    use(case, target)


@gru
def test_bug(case, target):
    use(case, target)
    raise NameError("a slip")
"""
OUTCOMES = {
    "asserts-gru": ("wrong", 'assert case.config.kind == "lstm"'),
    "close-gru": ("wrong", "not close"),
    "fails-gru": ("wrong", "it says no"),
    "skips-gru": ("skipped", "not today"),
    "imports-gru": ("skipped", "no_such_module"),
    "marked-gru": ("skipped", "marked"),
    "bare": ("pass", ""),
}
FRESH, STALE = '"""rnn_relu(has_biases=True', '"""rnn_relu(has_biases=False'


def make_stale(folder):
    """One literal is wrong, and one is so short that it moves those below it when it is rewritten."""
    source = copy_suite(folder) / "conformance" / "rnn" / "test_graph.py"
    fresh = source.read_text()
    stale, count = re.subn(
        r'require_snapshot\(\s+nodes,\s+"""\\\nRNN[^"]+""",\s+\)', 'require_snapshot(nodes, """""")', fresh
    )
    assert count and FRESH in stale
    source.write_text(stale.replace(FRESH, STALE))
    return source, fresh


def test_pytests_ways_to_end_a_test_give_verdicts_even_when_optimised(python, tmp_path):
    (copy_suite(tmp_path) / "conformance" / "rnn" / "test_added.py").write_text(ADDED)
    flags = [f"--target={adapter('plain', 'run_adapters')}", "--case=rnn/added/*", "-n1"]
    done = python("-O", "-m", "conformance", "run", *flags, PYTHONOPTIMIZE="1")
    results = {result["case"].removeprefix("rnn/added/"): result for result in done.report["results"]}
    assert {name: result["verdict"] for name, result in results.items()} == {n: v for n, (v, _) in OUTCOMES.items()}
    assert all(words in results[name]["message"] for name, (_, words) in OUTCOMES.items())
    assert done.status == 2 and "bug-gru on plain got no verdict" in done.output and "a slip" in done.output


@pytest.mark.parametrize("words", ["conformance run", "pytest --pyargs conformance"])
def test_a_debugged_run_refuses_to_lose_asserts(python, words):
    done = python("-O", "-m", *words.split(), "--pdb")
    assert done.status in (2, 4) and "--pdb cannot be used with python -O" in done.output


@pytest.mark.parametrize(
    ("marks", "workers", "chosen"),
    [("rnn", 0, [GRU]), ("guards and stale", 0, ["guards/stale/dtype-gru"]), ("stale", 2, ["guards/stale/dtype-gru"])],
)
def test_marks_select(monkeypatch, tmp_path, marks, workers, chosen):
    plan_here(monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "acme.py").write_text(
        "from conformance import compile_target\nnone = compile_target('none', 'eager', dtypes=['f16'])"
    )
    options = [f"--rnn-case={case}" for case in (GRU, "guards/stale/dtype-gru", "guards/hooks/added-post-gru")]
    options += [f"--rnn-target={tmp_path}/acme.py:none", "--strict-markers", "-m", marks, f"-n{workers}"]
    assert pytest.main([*NESTED_PYTEST, *options]) == 1
    report = Report.read(tmp_path / "rnn-results" / "report.json")
    assert report.complete and report.filtered and [result.case for result in report.results] == chosen


def test_a_maintainer_accepts_snapshots(python, tmp_path):
    source, fresh = make_stale(tmp_path)
    done = python("tools/accept_snapshots.py", PYTHONPATH=str(tmp_path))
    assert done.status == 0 and "is rewritten" in done.output, done.output
    assert not list(source.parent.glob("*.bak"))
    assert "ruff format conformance/rnn/test_graph.py" in (ROOT / "tox.ini").read_text()
    subprocess.run([sys.executable, "-m", "ruff", "format", source], cwd=tmp_path, check=True)
    assert source.read_text() == fresh


@pytest.mark.parametrize("words", ["run", "run --pdb", "fuzz --target export", f"repro --target export --case {GRU}"])
def test_a_scored_run_refuses_to_accept_snapshots(in_process, monkeypatch, words):
    monkeypatch.setenv("EXPECTTEST_ACCEPT", "1")
    status, output = in_process(*words.split())
    assert status == 2 and "EXPECTTEST_ACCEPT is set" in output


def test_no_case_accepts_one_whoever_sets_the_variable(python, tmp_path):
    """`check` makes no plan, and gives its jobs to the scheduler as `validate` and `bisect` do."""
    source, _ = make_stale(tmp_path)
    stale = source.read_text()
    (tmp_path / "acme.py").write_text(
        "import os\nfrom conformance.harness.targets.routes.jit import TorchScript\n"
        "os.environ['EXPECTTEST_ACCEPT'] = '1'\ntraced = TorchScript('traced', 'trace')\ntraced.runs_on_torch = True"
    )
    flags = ["--target=acme.py:traced", "--case=rnn/graph/operator-relu"]
    done = python("-m", "conformance", "check", *flags, EXPECTTEST_ACCEPT="1", PYTHONPATH=str(tmp_path))
    assert done.status == 1 and "not the expected ones" in done.output, done.output
    assert source.read_text() == stale
