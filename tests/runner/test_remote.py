"""`run --tx`, on workers of this machine. A socket that works is in test_vendor_ci.py."""

import shutil
import signal
import socket
import sys

import pytest

from conformance.harness.report.report import Report
from tests.conftest import SUPPORT
from tests.support.runs import GRU, leftovers, plan_here, start, stop, wait_until


@pytest.mark.skipif(sys.platform == "win32", reason="it uses POSIX signals")
def test_a_stopped_popen_worker_keeps_its_verdicts_and_leaves_nothing(tmp_path):
    shutil.copy(SUPPORT / "run_adapters.py", tmp_path / "acme.py")
    (tmp_path / "sibling.py").touch()
    (tmp_path / "hold").touch()
    built, journal = tmp_path / "built", tmp_path / "rnn-results" / "journal.jsonl"
    process = start(tmp_path, "run", "--target=acme.py:logged", "--case=rnn/values/{gru,lstm}-uni-l1-f32", "--tx=popen")
    wait_until(lambda: built.exists() and "LSTM" in built.read_text() and GRU in journal.read_text())
    assert stop(process, signal.SIGHUP) == 2
    report = Report.read(tmp_path / "rnn-results" / "report.json")
    assert not report.complete and [(result.case, result.verdict) for result in report.results] == [(GRU, "pass")]
    assert not leftovers(tmp_path)


def test_a_worker_that_cannot_be_reached_is_named(in_process, monkeypatch):
    plan_here(monkeypatch)
    with socket.socket() as deaf:  # it holds the port, and does not listen
        deaf.bind(("127.0.0.1", 0))
        status, output = in_process(
            "run", "--target=eager", f"--case={GRU}", "--tx=socket={}:{}".format(*deaf.getsockname())
        )
    assert status == 2 and "The remote workers stopped early" in output and "refused" in output, output
    assert "as expected" not in output
