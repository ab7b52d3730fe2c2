"""Fixtures for all tests. Importing this file imports no torch."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from conformance.harness.cli.main import main
from conformance.harness.runner.execution.isolation import Isolator
from conformance.harness.runner.planning.settings import Settings
from tests.support.jobs import job_of

TESTS = Path(__file__).parent
ROOT, SUPPORT = TESTS.parent, TESTS / "support"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# One cache for all the runs that tests start: each would otherwise compile the same headers.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", os.path.join(tempfile.gettempdir(), "inductor-for-rnn-tests"))
os.environ["OMP_NUM_THREADS"] = "1"  # under xdist, idle threads spin on the cores that the other workers need


@dataclass
class Finished:
    status: int
    output: str
    folder: Path

    @property
    def report(self):
        return json.loads((self.folder / "rnn-results" / "report.json").read_text())

    @property
    def verdicts(self):
        return {(result["case"], result["target"]): result["verdict"] for result in self.report["results"]}


@pytest.fixture
def python(tmp_path):
    """Runs this interpreter in an empty folder."""

    def run(*arguments, **environment):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=400,
        )
        return Finished(done.returncode, done.stdout, tmp_path)

    return run


@pytest.fixture
def command(python):
    return lambda *arguments, **environment: python("-m", "conformance", *arguments, **environment)


@pytest.fixture
def in_process(monkeypatch, capsys, tmp_path):
    """The command's exit status and output, without the cost of a new interpreter."""

    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["rnn-conformance", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        captured = capsys.readouterr()
        return stop.value.code, captured.out + captured.err

    return run


@pytest.fixture(scope="session")
def isolator():
    with Isolator(forks=sys.platform == "linux") as warm:
        yield warm


@pytest.fixture
def judge(isolator):
    """Gives the result of one case on one target, with no control run."""
    from conformance.harness.targets.registry import resolve
    from conformance.harness.targets.routes.builtin import BUILTIN

    def run(case, reference, **options):
        target = resolve(reference)
        warm_up = target.warms_like or "compile"
        vendor = reference not in BUILTIN
        job = job_of(case=case, target=target.name, reference=reference, vendor=vendor, warm_up=warm_up, **options)
        return isolator.run(job)

    return run


@pytest.fixture
def verdict(isolator):
    """The same as `run` would give it, controls included."""
    from conformance.harness.runner.planning.selection import choose_targets, select_jobs

    def run(case, target, **options):
        settings = Settings.parse(target=[target], case=[case], **options)
        return isolator.run(select_jobs(settings, choose_targets(settings))[0])

    return run


def adapter(name, file="adapters"):
    return f"{SUPPORT / file}.py:{name}"
