"""A run that is stopped loses only its running cases, and never costs or passes for another run."""

import dataclasses
import json
import shutil
import signal
import sys

import pytest

from conformance.harness.report.baseline import Baseline
from conformance.harness.report.report import Report
from conformance.harness.runner.planning import plan
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.files import sole_writer
from tests.conftest import SUPPORT, adapter
from tests.support import reports
from tests.support.runs import GRU, NESTED_PYTEST, leftovers, plan_here, run_warm, start, stop, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it uses POSIX signals")
# They are run in this order, and the LSTM is held.
MODES = {"tanh": "RNN_TANH", "relu": "RNN_RELU", "gru": "GRU", "lstm": "LSTM", "lstmp": "LSTM"}
VERDICTS = {f"rnn/values/{kind}-uni-l1-f32": "wrong" if kind == "relu" else "pass" for kind in MODES}
SETTINGS = {"target": "acme.py:logged", "case": "rnn/values/*-uni-l1-f32"}
FLAGS = [f"--{name}={value}" for name, value in SETTINGS.items()]
PYTEST_FLAGS = [f"--rnn-{name}={value}" for name, value in SETTINGS.items()]
EARLIER = reports.report(reports.result("earlier"))


def built(folder):
    return (folder / "built").read_text().split() if (folder / "built").exists() else []


def verdicts(folder):
    report = Report.read(folder / "rnn-results" / "report.json")
    return report.complete, {result.case: result.verdict for result in report.results}


def hold_and_stop(folder, how, *arguments, module="conformance"):
    shutil.copy(SUPPORT / "run_adapters.py", folder / "acme.py")
    (folder / "sibling.py").write_text("FACTOR = 2\n")
    (folder / "hold").touch()
    EARLIER.write(folder / "rnn-results" / "report.json")
    process = start(folder, *arguments, module=module)
    wait_until(lambda: "LSTM" in built(folder) or process.poll() is not None)
    status = stop(process, how)
    (folder / "hold").unlink()
    (folder / "built").unlink()
    return status


@pytest.fixture(scope="module")
def killed_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    assert hold_and_stop(folder, signal.SIGKILL, "run", *FLAGS, "-n", 1) == -signal.SIGKILL
    return folder, shutil.copytree(folder, tmp_path_factory.mktemp("kept") / "copy")


@pytest.fixture
def killed(killed_once):
    """The folder of a killed run. A journal holds its path, so it is the same one each time."""
    folder, kept = killed_once
    shutil.copytree(kept, folder, dirs_exist_ok=True)
    (folder / "built").unlink(missing_ok=True)
    return folder


def assert_finished(folder, rebuilt):
    assert verdicts(folder) == (True, VERDICTS)
    assert sorted(built(folder)) == rebuilt
    assert [path.name for path in (folder / "rnn-results").iterdir()] == ["report.json"]
    assert not leftovers(folder)


def test_after_a_kill_the_earlier_report_is_kept_but_is_not_the_report(killed):
    assert verdicts(killed) == (False, {})
    assert Report.read(killed / "rnn-results" / "report.previous.json") == EARLIER
    assert not leftovers(killed)


def test_the_same_flags_finish_it_and_a_cut_line_is_run_again(killed):
    journal = killed / "rnn-results" / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-20])
    assert start(killed, "run", *FLAGS, "--resume").wait() == 1
    assert_finished(killed, ["GRU", "LSTM", "LSTM"])


def test_pytest_finishes_it_from_another_folder_with_out_alone(killed, python):
    done = python("-m", "pytest", "--pyargs", "conformance", "--rnn-resume", f"--rnn-out={killed}/rnn-results")
    assert done.status == 1 and "Resuming with 3 of 5 verdicts" in done.output, done.output
    assert "1 failed, 4 passed" in done.output
    assert_finished(killed, ["LSTM", "LSTM"])


def test_a_hang_up_leaves_a_report_and_run_finishes_what_pytest_had_selected(tmp_path, in_process):
    arguments = ["--pyargs", "conformance", *PYTEST_FLAGS, "-k", "not lstmp"]
    assert hold_and_stop(tmp_path, signal.SIGHUP, *arguments, module="pytest") == 2
    assert verdicts(tmp_path) == (False, {case: each for case, each in VERDICTS.items() if "lstm" not in case})
    assert not leftovers(tmp_path)
    status, output = in_process("run", "--resume")
    assert status == 1, output
    assert verdicts(tmp_path) == (True, {case: each for case, each in VERDICTS.items() if "lstmp" not in case})
    assert built(tmp_path) == ["LSTM"]


def refusal(in_process, folder, *flags):
    files = {path: path.read_bytes() for path in (folder / "rnn-results").iterdir()}
    status, output = in_process("run", "--resume", "--out", folder / "rnn-results", *flags)
    assert status == 2 and output.startswith("error: ") and output.count("\n") == 1, output
    assert {path: path.read_bytes() for path in (folder / "rnn-results").iterdir()} == files
    return output


@pytest.mark.parametrize("name", ["acme.py", "sibling.py"])
def test_changed_code_is_refused_even_if_only_a_case_imports_it(killed, in_process, name):
    (killed / name).write_text((killed / name).read_text() + "FACTOR = 1\n")
    assert f"{killed / name} has changed" in refusal(in_process, killed)


def test_a_changed_setting_or_version_is_refused(killed, in_process, monkeypatch):
    monkeypatch.chdir(killed)
    found = plan.survey(Settings.parse(**{name: [value] for name, value in SETTINGS.items()}))
    monkeypatch.setattr(plan, "survey", lambda settings: found)
    assert "--seed has changed since the run began, from 0 to 1" in refusal(in_process, killed, *FLAGS, "--seed=1")
    assert "--case has changed" in refusal(in_process, killed, FLAGS[0])
    packages = {**found.environment.packages, "torch": "3.0"}
    found = dataclasses.replace(found, environment=found.environment.model_copy(update={"packages": packages}))
    assert "the version of torch has changed" in refusal(in_process, killed)
    monkeypatch.setattr(plan, "__version__", "9.9")
    assert "the version of rnn-conformance has changed" in refusal(in_process, killed)


@pytest.mark.parametrize("text", [b"", b'{"format": 1, "sett', b"\xff\xfe", b'{"format": 2}'])
def test_a_damaged_first_line_is_refused(killed, in_process, text):
    journal = killed / "rnn-results" / "journal.jsonl"
    journal.write_bytes(b"\n".join([text, *journal.read_bytes().splitlines()[1:]]))
    assert "journal.jsonl is damaged" in refusal(in_process, killed)


UNRUN = ["run", "--target", adapter("doubles_only", "run_adapters"), "--case", GRU, "--out", "out"]


def test_a_second_run_on_a_busy_folder_is_refused(in_process, monkeypatch, tmp_path):
    plan_here(monkeypatch)
    EARLIER.write(tmp_path / "out" / "report.json")
    with sole_writer(tmp_path / "out"):
        status, output = in_process(*UNRUN)
    assert status == 2 and "Another run is writing" in output
    assert Report.read(tmp_path / "out" / "report.json") == EARLIER
    assert in_process(*UNRUN)[0] == in_process(*UNRUN)[0] == 1


@pytest.mark.parametrize("name", ["report.json", "report.previous.json", "journal.jsonl"])
@pytest.mark.parametrize("text", ['{"from": "another tool"}\n', '{"format": 2}'])
def test_a_file_of_another_tool_or_of_a_newer_version_is_kept(in_process, monkeypatch, tmp_path, name, text):
    plan_here(monkeypatch)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text(text)
    status, output = in_process(*UNRUN)
    assert status == 2 and f"{name} would be lost" in output
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {name: text}


def test_try_keeps_a_file_of_another_tool(in_process, tmp_path):
    (tmp_path / "try.json").write_text("[]")
    status, output = in_process("try", adapter("bare", "own_models"), "--out", ".")
    assert status == 2 and "try.json would be lost" in output and (tmp_path / "try.json").read_text() == "[]"


def test_no_journal_is_refused(in_process, tmp_path):
    EARLIER.write(tmp_path / "rnn-results" / "report.json")
    assert "There is no unfinished run" in refusal(in_process, tmp_path)


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("-k nothing", 5),
        ("--collect-only", 0),
        ("--setup-plan", 0),
        ("--fixtures", 0),
        ("--rnn-level=huge", 4),
        ("missing.py", 4),
        ("test_broken.py", 2),
    ],
)
def test_a_session_that_runs_nothing_leaves_a_finished_report(monkeypatch, tmp_path, words, status):
    plan_here(monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test_broken.py").write_text("1 / 0")
    EARLIER.write(path := tmp_path / "rnn-results" / "report.json")
    arguments = [f"--rootdir={tmp_path}", "--rnn-target=eager", f"--rnn-case={GRU}", *words.split()]
    assert pytest.main([*NESTED_PYTEST, *arguments]) == status
    assert list(path.parent.iterdir()) == [path] and Report.read(path) == EARLIER


def test_a_reply_that_pytest_timeout_cut_off_is_not_the_next_cases(python, tmp_path):
    (tmp_path / "signs.py").write_text(
        "import os, pathlib\n"
        "pathlib.Path('pytest.pid').write_text(str(os.getpid()))\n"
        "def pytest_runtest_logfinish(): pathlib.Path('interrupted').touch()\n"
        "def pytest_collection_modifyitems(items): items.sort(key=lambda item: 'f64' not in item.name)\n"
    )
    options = [f"--rnn-target={adapter('late_then_broken', 'run_adapters')}", "--rnn-case=*/gru-uni-l1-f{64,16}"]
    done = python("-m", "pytest", "--pyargs", "conformance", "-p", "signs", "--timeout=300", *options)
    assert "Timeout" in done.output and "2 failed" in done.output, done.output
    assert done.status == 2 and not done.report["complete"]
    assert done.verdicts == {("rnn/values/gru-uni-l1-f16", "late-then-broken"): "error"}


def test_an_update_removes_the_entries_of_cases_that_are_gone(in_process, monkeypatch, tmp_path):
    plan_here(monkeypatch)
    kept = {"rnn/values/lstm-uni-l1-f32": "error", "rnn/properties/drawn-gru-uni-l1-f32": "error"}
    entries = "".join(f'"{case}" = "error"\n' for case in [*kept, "rnn/values/gone"])
    (tmp_path / "known.toml").write_text(f"[target.doubles-only]\n{entries}")
    flags = ["--target", adapter("doubles_only", "run_adapters"), "--case", GRU, "--baseline", "known.toml"]
    status, output = in_process("run", *flags, "--update-baseline")
    assert status == 0 and "no such case exists: rnn/values/gone" in output
    assert Baseline.read(tmp_path / "known.toml").target == {"doubles-only": {**kept, GRU: "error"}}


@pytest.mark.parametrize(("edition", "status"), [("", 0), ("edition = 2\n", 1)])
def test_a_newer_case_fails_only_a_baseline_of_its_edition(
    in_process, monkeypatch, isolator, tmp_path, edition, status
):
    run_warm(monkeypatch, isolator)
    (tmp_path / "known.toml").write_text(f"format = 1\n{edition}")
    flags = ["--target", adapter("frozen", "run_adapters"), "--case", "guards/stale/in-place-gru"]
    found, output = in_process("run", *flags, "--baseline", "known.toml")
    (result,) = json.loads((tmp_path / "rnn-results" / "report.json").read_text())["results"]
    assert (found, result["verdict"], result["new"]) == (status, "wrong", not status), output
    assert ("newer than the baseline" in output) == (not status)
