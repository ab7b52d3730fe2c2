"""Probing builds, with their verdicts cached so that an interrupted search resumes."""

import hashlib
import os
import platform
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

from rich.console import Console

from conformance.harness.bisect.builds import Build
from conformance.harness.bisect.cache import Cache, digest
from conformance.harness.bisect.environments import Environments
from conformance.harness.bisect.network import redacted
from conformance.harness.bisect.probes import observe
from conformance.harness.bisect.question import Observation, Question
from conformance.harness.core.errors import Unavailable
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.text import single_line
from conformance.harness.system.files import PACKAGE, write_atomically

_VARIABLES = ("TORCH", "PYTORCH", "AOT", "ONEDNN", "DNNL", "MKL", "ATEN", "CUDA", "ORT_", "CXX", "LD_", "PYTHONPATH")


def _circumstances(question: Question) -> str:
    """A digest of all that a verdict may depend on, apart from the build."""
    suite = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(PACKAGE.rglob("*.py")))).hexdigest()
    installed = sorted(f"{found.name} {found.version}" for found in distributions())
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    machine = platform.node(), sys.version, os.getcwd()
    return digest(question.model_dump(), question.file_digests(), suite, installed, variables, machine)


class Prober:
    def __init__(
        self,
        question: Question,
        environments: Environments,
        cache: Cache,
        scratch: Path,
        console: Console,
        workers: str,
    ) -> None:
        self._question, self._environments, self._cache = question, environments, cache
        self._scratch, self._console, self._workers = scratch, console, workers
        self._verdicts = cache.verdicts / _circumstances(question)

    def forget(self) -> None:
        """Drop every cached verdict on this question."""
        for file in self._verdicts.glob("*.json"):
            file.unlink(missing_ok=True)

    def probe(self, build: Build, cases: list[str], purpose: str, cached: bool = True) -> Observation:
        """What kept a build from being tested may pass, so that is never cached."""
        self._console.print(single_line(f"{purpose}: {build.name}"))
        identity = redacted(build.url or ""), build.python, build.name, build.sha256, build.stamp
        file = self._verdicts / f"{digest(identity, cases)}.json"
        if cached:
            with suppress(OSError, ValueError):
                return self._shown(Observation.model_validate_json(file.read_bytes()), " (cached)")
        observation = self._fresh(build, cases)
        if cached and any(reading.verdict != Verdict.SKIPPED for reading in observation.readings.values()):
            write_atomically(file, observation.model_dump_json())
        return self._shown(observation)

    def _fresh(self, build: Build, cases: list[str]) -> Observation:
        try:
            with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name:
                interpreter = self._environments.make(build, Path(name), needs_suite=not self._question.script)
                return observe(self._question, cases, interpreter, build.version, Path(name), self._workers)
        except Unavailable as error:
            return Observation(untestable=redacted(str(error)))
        finally:
            self._cache.trim()

    def _shown(self, observation: Observation, suffix: str = "") -> Observation:
        tally = Counter(reading.verdict for reading in observation.readings.values())
        words = ", ".join(f"{count} {verdict}" if tally.total() > 1 else verdict for verdict, count in tally.items())
        self._console.print("  " + single_line((words or f"skipped: {observation.untestable}") + suffix))
        return observation
