"""For the tests of whole runs. It imports no torch, so that another process can call `load` cheaply."""

import os
import shutil
import signal
import subprocess
import sys
import time

import psutil

from conformance.harness.runner.execution.child_call import loading
from conformance.harness.runner.execution.isolation import Isolator
from conformance.harness.runner.planning import models, plan, survey
from conformance.harness.system.files import PACKAGE
from conformance.harness.system.loading import load_object

GRU = "rnn/values/gru-uni-l1-f32"
# For a pytest session inside a test's own process.
NESTED_PYTEST = ["--pyargs", "conformance", f"--config-file={os.devnull}", "-p", "no:cacheprovider", "--assert=plain"]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(process):
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def start(folder, *arguments, module="conformance", stdout=None, **environment):
    """The command, as a shell's job, with a temporary folder of its own."""
    (folder / "tmp").mkdir(exist_ok=True)
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder / "tmp"), **environment},
        stdout=stdout,
        start_new_session=True,
        preexec_fn=lambda: [signal.signal(stop, signal.SIG_DFL) for stop in (signal.SIGINT, signal.SIGHUP)],
    )


def stop(process, how):
    """Signals its group. Returns its status once all that it had started has ended."""
    family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
    os.killpg(process.pid, how)
    status = process.wait(60)
    wait_until(lambda: not any(map(alive, family)), seconds=60)
    return status


def leftovers(folder):
    return [path.name for path in (folder / "tmp").iterdir()]


def plan_here(monkeypatch):
    """Spares each plan a new interpreter."""
    monkeypatch.setattr(plan, "survey", survey.survey_here)
    monkeypatch.setattr(models, "survey", survey.survey_here)


def run_warm(monkeypatch, isolator):
    """Spares each run its warm-up too. References must then be absolute."""
    plan_here(monkeypatch)
    run = Isolator.run
    monkeypatch.setattr(Isolator, "run", lambda self, job: run(isolator, job))


def copy_suite(folder):
    """Python finds this copy first when it is started there with -m."""
    for name in ("conformance", "fixtures", "tools"):
        shutil.copytree(PACKAGE.parent / name, folder / name)
    for name in ("rnn_conformance_plugin.py", "conftest.py", "pyproject.toml"):
        shutil.copy(PACKAGE.parent / name, folder)
    return folder


def load(reference):
    with loading(reference):
        found = load_object(reference)
    return found, os.getcwd()
