"""A command's status and output come back, and nothing that it started outlives it."""

import os
import sys

import pytest

from conformance.harness.system.children import Finished, run_child
from tests.support.runs import alive

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it uses a POSIX shell")


def test_both_streams_and_the_status_come_back(tmp_path):
    finished = run_child(["sh", "-c", "pwd; cat; echo two >&2; exit 3"], env=os.environ, cwd=tmp_path)
    assert finished == Finished(3, f"{tmp_path}\ntwo\n") and finished.ending == "exited with status 3"


@pytest.mark.parametrize(("last", "timeout", "status"), [("exit", None, 0), ("wait", 2, None)])
def test_what_a_command_started_ends_with_it(last, timeout, status):
    finished = run_child(["sh", "-c", f"sleep 600 & echo $!; {last}"], env=os.environ, timeout=timeout)
    assert finished.status == status and not alive(int(finished.output))
