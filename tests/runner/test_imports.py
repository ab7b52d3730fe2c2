"""An adapter or a shim may do anything at import: the command either works, or says what happened and exits 2."""

import os
import signal
import subprocess
import sys

import pytest

from conformance.harness.core.errors import Unavailable
from conformance.harness.report.baseline import Baseline
from conformance.harness.report.report import Report
from conformance.harness.runner.execution import child_call as apart_module
from conformance.harness.runner.execution.child_call import call_in_child
from tests.conftest import SUPPORT
from tests.support.runs import GRU, alive, leftovers, load, start, stop, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses POSIX signals, and Linux's care for orphans")
SEGFAULT = "import ctypes; ctypes.string_at(0)"
RESTLESS = """
import atexit, os, subprocess, threading, time
daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
with open(os.path.join(os.path.dirname(__file__), "daemons"), "a") as log:
    print(daemon.pid, file=log)
threading.Thread(target=time.sleep, args=[600]).start()
atexit.register(time.sleep, 600)
print("a banner")
os.chdir(os.path.join(os.path.dirname(__file__), "elsewhere"))
"""


@pytest.fixture(autouse=True)
def in_a_project(monkeypatch, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)


def daemons(folder):
    return [int(pid) for pid in (folder / "daemons").read_text().split()]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import sys; sys.exit(0)", "acme.py: SystemExit: 0"),
        (
            "import os; print('no licence'); os._exit(0)",
            "acme.py:it: the process exited with status 0.\nprinted: no lic",
        ),
        (SEGFAULT, "acme.py:it: the process was killed by SIGSEGV"),
        ("input('Key: ')", "acme.py: EOFError"),
        ("import getpass; getpass.getpass()", "acme.py: EOFError"),
        ("import ctypes; ctypes.PyDLL(None).sleep(600)", "acme.py:it: the process had not finished after 1 s"),
    ],
)
def test_an_import_that_does_not_return_is_named(monkeypatch, tmp_path, source, words):
    monkeypatch.setattr(apart_module, "_LEAST_SECONDS", 0)
    (tmp_path / "acme.py").write_text(source)
    with pytest.raises(Unavailable, match=f"Cannot import {words}"):
        call_in_child(load, "acme.py:it", seconds=1 if "sleep" in source else 300)


def test_threads_daemons_and_a_new_folder_do_not_outlast_an_import(tmp_path):
    (tmp_path / "acme.py").write_text(f"{RESTLESS}it = 3")
    assert call_in_child(load, "acme.py:it") == (3, str(tmp_path))
    assert not any(map(alive, daemons(tmp_path)))


@pytest.mark.parametrize(
    "words",
    [
        "run --target eager --shim acme.py:it",
        "list targets --target acme.py:it",
        "validate --shim acme.py:it",
        "fuzz --target acme.py:it",
        f"repro --target acme.py:it --case {GRU}",
    ],
)
def test_no_command_imports_it_in_its_own_process(in_process, tmp_path, words):
    (tmp_path / "acme.py").write_text(f"import os\nassert os.getpid() != {os.getpid()}\n{SEGFAULT}")
    assert in_process(*words.split()) == (2, "error: Cannot import acme.py:it: the process was killed by SIGSEGV.\n")


def test_pytest_does_not_either_and_no_prompt_reaches_its_terminal(tmp_path):
    (tmp_path / "acme.py").write_text("import getpass, os\ntry: getpass.getpass()\nfinally: os._exit(0)")
    ours, theirs = os.openpty()
    with os.fdopen(ours), os.fdopen(theirs) as terminal:
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "--pyargs", "conformance", "--rnn-target=acme.py:it"],
            stdin=terminal,
            capture_output=True,
            text=True,
            timeout=120,
            start_new_session=True,
            preexec_fn=lambda: os.close(os.open(os.ttyname(0), os.O_RDWR)),  # which makes it the session's terminal
        )
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "Cannot import acme.py:it: the process exited with status 0." in done.stderr


def test_a_run_is_unmoved_by_restless_code_and_imports_no_torch(python, tmp_path):
    (tmp_path / "tmp").mkdir()
    adapters = (SUPPORT / "run_adapters.py").read_text()
    (tmp_path / "first.py").write_text(adapters + RESTLESS)
    (tmp_path / "second.py").write_text(adapters)
    shim = "import contextlib, conformance.shims\nshim = conformance.shims.Shim('idle', '', contextlib.nullcontext, [])"
    (tmp_path / "fix.py").write_text(RESTLESS + shim)
    script = (
        "import atexit, sys; from conformance.harness.cli.main import main\n"
        "atexit.register(lambda: print('imported:', [n for n in sys.modules if n == 'torch' or '_adapter_' in n]))\n"
        "main()"
    )
    flags = ["--target=first.py:plain", "--target=second.py:doubles_only", "--shim=fix.py:shim", f"--case={GRU}"]
    flags += ["--out=out", "--baseline=known.toml", "--update-baseline", "-n1"]
    done = python("-c", script, "run", *flags, TMPDIR=str(tmp_path / "tmp"))
    assert done.status == 0 and "imported: []" in done.output and "banner" not in done.output, done.output
    assert [result.verdict for result in Report.read(tmp_path / "out" / "report.json").results] == ["pass", "error"]
    assert Baseline.read(tmp_path / "known.toml").target["doubles-only"] == {GRU: "error"}
    assert not list((tmp_path / "elsewhere").iterdir()) and not leftovers(tmp_path)
    assert not any(map(alive, daemons(tmp_path)))


def test_a_kill_during_an_import_leaves_nothing(tmp_path):
    (tmp_path / "acme.py").write_text("import time; open('importing', 'w'); time.sleep(600)")
    process = start(tmp_path, "run", "--target", "acme.py:it")
    wait_until((tmp_path / "importing").exists)
    assert stop(process, signal.SIGKILL) == -signal.SIGKILL
    assert not leftovers(tmp_path)
