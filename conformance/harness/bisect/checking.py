"""One probe of the environment that we are in, told as an exit status of `git bisect run`."""

import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from conformance.harness.bisect.disk import stop_if_full
from conformance.harness.bisect.environments import current
from conformance.harness.bisect.probes import SKIP, observe
from conformance.harness.bisect.question import Question
from conformance.harness.core.errors import Unavailable, UsageError
from conformance.harness.core.verdicts import Verdict
from conformance.harness.report.text import printable

GOOD, BAD = 0, 1
_NOT_A_COMMAND = (126, 127)  # as the shell has it


@dataclass(frozen=True)
class Sides:
    """Which verdicts git is to call good and bad. By default, a pass and any failure."""

    old: Verdict | None = None
    new: Verdict | None = None

    @classmethod
    def parse(cls, old: str | None, new: str | None) -> "Sides":
        try:
            sides = cls(*(Verdict(word) if word else None for word in (old, new)))
        except ValueError as error:
            raise UsageError(f"{error}. Choose from {', '.join(Verdict)}.") from error
        if Verdict.SKIPPED in (sides.old, sides.new) or (sides.old and sides.old == sides.new):
            raise UsageError("--old-verdict and --new-verdict must differ, and neither can be skipped.")
        return sides

    def status(self, verdict: Verdict) -> int:
        if verdict in (self.old, self.new):
            return GOOD if verdict == self.old else BAD
        if (self.old and self.new) or verdict in (Verdict.SKIPPED, Verdict.BLOCKED):
            return SKIP
        if self.old:
            return BAD
        return GOOD if self.new or verdict == Verdict.PASS else BAD


def check_here(question: Question, sides: Sides, build: str | None, workers: str) -> tuple[int, str]:
    """One bad case makes the commit bad. It is good only if every case is."""
    if build and (status := subprocess.run(build, shell=True).returncode):
        if status in _NOT_A_COMMAND:
            raise UsageError(f"The shell cannot run --build '{build}'.")
        stop_if_full(Path.cwd())
        return SKIP, f"cannot be tested: the --build command exited with status {status}"
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            readings = observe(question, question.cases, current(), None, Path(scratch), workers).readings
    except Unavailable as error:
        return SKIP, printable(f"cannot be tested: {error}")
    statuses = {sides.status(reading.verdict) for reading in readings.values()}
    lines = [f"{case}: {f.verdict}\n{textwrap.indent(f.message, '  ')}".strip() for case, f in readings.items()]
    return BAD if BAD in statuses else max(statuses), printable("\n".join(lines))
