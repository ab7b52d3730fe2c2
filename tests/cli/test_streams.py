"""A command whose output nobody reads keeps its files and its status."""

import os
import subprocess
import sys

import pytest

from conformance.harness.report.report import Report
from tests.conftest import adapter
from tests.support import reports
from tests.support.runs import GRU

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses /dev/full and closes descriptors")
RUN = f"run --target {adapter('doubles_only', 'run_adapters')} --case {GRU}"


def finish(folder, words, output, **environment):
    for name, verdict in (("a", "pass"), ("b", "wrong")):
        reports.report(reports.result("one", verdict)).write(folder / f"{name}.json")
    if output == "unread":
        reader, stdout = os.pipe()
        os.close(reader)
    else:
        stdout = os.open("/dev/full", os.O_WRONLY)
    with os.fdopen(stdout, "w"):
        done = subprocess.run(
            [sys.executable, "-m", "conformance", *words.split()],
            cwd=folder,
            env={**os.environ, **environment},
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: os.close(1) if output == "closed" else None,
        )
    return done.returncode, done.stderr


@pytest.mark.parametrize("output", ["unread", "closed"])
@pytest.mark.parametrize(("words", "status"), [("report a.json", 0), ("diff a.json b.json", 1)])
def test_a_reader_ends_quietly(tmp_path, words, status, output):
    assert finish(tmp_path, words, output) == (status, "")


@pytest.mark.parametrize("output", ["unread", "closed"])
def test_a_run_still_writes_its_report(tmp_path, output):
    assert finish(tmp_path, RUN, output) == (1, "")
    report = Report.read(tmp_path / "rnn-results" / "report.json")
    assert report.complete and [result.verdict for result in report.results] == ["error"]


def test_a_list_ends_quietly(tmp_path):
    assert finish(tmp_path, "list cases --target eager", "unread") == (0, "")


@pytest.mark.parametrize(("words", "unbuffered"), [("report a.json", ""), ("diff a.json b.json", ""), ("--help", "1")])
def test_a_full_device_is_one_error(tmp_path, words, unbuffered):
    error = "error: Cannot write to standard output: No space left on device.\n"
    assert finish(tmp_path, words, "full", PYTHONUNBUFFERED=unbuffered) == (2, error)
