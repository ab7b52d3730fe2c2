"""A target that dies or hangs costs one case, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from conformance.harness.report.baseline import Baseline
from conformance.harness.report.report import Report
from conformance.harness.runner.execution.isolation import Isolator
from conformance.harness.runner.execution.scheduler import Backlog
from conformance.harness.runner.plugin.items import starting_order
from tests.conftest import adapter
from tests.support.jobs import job_of
from tests.support.runs import alive, leftovers, start, wait_until

GRU, LSTM = "rnn/values/gru-uni-l1-f32", "rnn/values/lstm-uni-l1-f32"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the faulty targets use POSIX signals and libc")


@pytest.mark.parametrize("options", [["-n", "0"], ["-n", "2"], ["-n", "2", "--isolation", "fresh"]], ids=" ".join)
def test_each_fault_costs_one_case(command, tmp_path, options):
    expected = {"segfaults": "crash", "hangs": "timeout", "miscounts": "wrong"}
    targets = [f"--target={adapter(name)}" for name in expected]
    done = command(
        "run", *targets, "--case", GRU, "--case", LSTM, "--timeout", 5, *options, PID_FILE=f"{tmp_path}/pids"
    )
    assert done.status == 1
    assert done.verdicts == {
        **{(GRU, name): verdict for name, verdict in expected.items()},
        **{(LSTM, name): "pass" for name in expected},
    }
    assert done.report["complete"]
    assert not any(alive(int(pid)) for pid in (tmp_path / "pids").read_text().split())


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("segfaults", "crash", "SIGSEGV"),
        ("aborts", "crash", "SIGABRT"),
        ("exits", "crash", "status 0"),
        ("quits", "error", "SystemExit"),
        ("floods", "pass", ""),
        ("exhausts", "error", "MemoryError"),
    ],
)
def test_ways_to_die(judge, name, verdict, words):
    result = judge(GRU, adapter(name))
    assert (result.verdict, result.stage) == (verdict, "compare" if verdict == "pass" else "run")
    assert words in result.message


@pytest.mark.parametrize("chosen", [True, False])
def test_compiled_code_outlives_a_run_only_in_a_folder_that_the_user_chose(monkeypatch, tmp_path, chosen):
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    if chosen:
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    cache_dir()  # as importing Dynamo does, in a shim or an adapter
    with Isolator(forks=False) as cold:
        result = cold.run(job_of(case=GRU, target="names-the-cache", reference=adapter("names_the_cache")))
    folder = Path(result.message.removeprefix("RuntimeError: "))
    assert folder.is_absolute()
    assert folder == tmp_path if chosen else not folder.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "target"),
    [
        ("rnn/dynamic/length-gru", "onnx"),
        ("rnn/values/lstmp-uni-l1-f32", "onnx"),
        ("rnn/gradients/only-weights-lstm", "compile"),
        ("rnn/dropout/all-dropped-gru", "export-core"),
    ],
)
def test_a_warm_fork_gives_the_verdict_of_a_new_interpreter(judge, case, target):
    with Isolator(forks=False) as fresh:
        cold, warm = fresh.run(job_of(case=case, target=target, reference=target)), judge(case, target)
    assert (warm.verdict, warm.stage) == (cold.verdict, cold.stage)


def test_workers_start_on_different_targets_and_then_take_the_slowest():
    costs = {"quick": [1, 2, 3], "slow": [4, 7, 8, 9]}
    jobs = [job_of(case=GRU, target=name, reference=name, cost=cost) for name in costs for cost in costs[name]]
    assert [job.cost for job in starting_order(jobs)] == [9, 8, 3, 2, 7, 4, 1]


def test_a_worker_keeps_to_one_warm_up_and_then_helps_with_another():
    costs = {"export": [1, 2], "compile": [4, 7, 8]}
    backlog = Backlog([job_of(case=GRU, target="t", reference="t", warm_up=n, cost=c) for n in costs for c in costs[n]])
    first, second = backlog.for_one_worker(), backlog.for_one_worker()
    assert [next(worker).cost for worker in (first, second, second, second, first)] == [8, 2, 1, 7, 4]
    assert not list(first) and not list(second)


def test_no_case_sees_an_earlier_one(judge):
    assert [judge(GRU, adapter("forgetful")).verdict for _ in range(2)] == ["pass", "pass"]


@pytest.mark.parametrize(
    ("workers", "victim", "stop"),
    [
        (0, "group", signal.SIGINT),
        (2, "group", signal.SIGINT),
        (2, "group", signal.SIGTERM),
        (0, "group", signal.SIGKILL),
        (1, "command", signal.SIGKILL),
        (1, "supervisor", signal.SIGKILL),
    ],
)
def test_a_stopped_run_leaves_a_valid_report_its_baseline_and_no_process(tmp_path, workers, victim, stop):
    pids, baseline = tmp_path / "pids", tmp_path / "baseline.toml"
    baseline.write_text(f'[target.hangs]\n"{GRU}" = "timeout"\n')
    arguments = ["--target", adapter("hangs"), "--case", "rnn/values/{relu-bi-l3-*,gru-uni-l1-f32}", "-n", str(workers)]
    process = start(tmp_path, "run", *arguments, "--baseline", baseline, "--update-baseline", PID_FILE=str(pids))
    wait_until(lambda: pids.exists() and pids.read_text())
    family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    supervisor = psutil.Process(process.pid).children()[0].pid
    os.kill({"group": -process.pid, "command": process.pid, "supervisor": supervisor}[victim], stop)
    status = process.wait(60)
    wait_until(lambda: not any(map(alive, family)), seconds=30)
    assert not leftovers(tmp_path)
    assert Baseline.read(baseline).target == {"hangs": {GRU: "timeout"}}
    if stop != signal.SIGKILL or victim == "supervisor":
        report = Report.read(tmp_path / "rnn-results" / "report.json")
        assert (status, report.complete) == (2, False)
        assert {result.verdict for result in report.results} == {"pass"}


def test_two_runs_at_once_share_a_baseline(command, tmp_path):
    def run(name):
        options = ["--baseline", "baseline.toml", "--update-baseline", "-n", "0", "--out", name]
        return command("run", "--target", adapter(name), "--case", GRU, *options)

    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(run, ["refuses", "miscounts"]))
    assert [done.status for done in runs] == [0, 0]
    assert Baseline.read(tmp_path / "baseline.toml").target == {"refuses": {GRU: "error"}, "miscounts": {GRU: "wrong"}}


@pytest.mark.parametrize(("words", "prefix"), [("conformance run", "--"), ("pytest --pyargs conformance", "--rnn-")])
def test_pdb_opens_in_the_target(tmp_path, words, prefix):
    arguments = ["-m", *words.split(), f"{prefix}target={adapter('refuses')}", f"{prefix}case={GRU}", "--pdb"]
    typed = "p ('in', len(results))\ncontinue\n"
    done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, input=typed, capture_output=True, text=True)
    assert "('in', 2)" in done.stdout
    assert done.returncode == 1
