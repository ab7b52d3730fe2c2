import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from conformance.harness.plugin.isolation import Isolator
from conformance.harness.plugin.jobs import Job
from conformance.harness.targets.registry import resolve

TESTS = Path(__file__).parent
ROOT = TESTS.parent
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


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
            timeout=900,
        )
        return Finished(done.returncode, done.stdout, tmp_path)

    return run


@pytest.fixture
def command(python):
    return lambda *arguments, **environment: python("-m", "conformance", *arguments, **environment)


@pytest.fixture(scope="session")
def judge():
    """Gives the result of one case on one target, through one warm supervisor."""
    with Isolator(forks=sys.platform == "linux") as isolator:

        def run(case, reference, **options):
            target = resolve(reference)
            return isolator.run(
                Job(
                    case=case,
                    target=target.name,
                    reference=reference,
                    warm_up=target.warms_like or "compile",
                    **options,
                )
            )

        yield run


def adapter(name, file="adapters"):
    return f"{TESTS / file}.py:{name}"
