"""Putting the question to one environment, in fresh processes."""

import os
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from conformance.harness.bisect.disk import stop_if_full
from conformance.harness.bisect.environments import Interpreter
from conformance.harness.bisect.network import redacted
from conformance.harness.bisect.processes import ask, own_variables
from conformance.harness.bisect.question import Observation, Question, Reading
from conformance.harness.core.errors import DiskFull, Unavailable, UsageError
from conformance.harness.core.verdicts import Verdict
from conformance.harness.runner.planning.settings import Settings
from conformance.harness.system.children import run_child
from conformance.harness.system.loading import TARGET_ENTRY_POINTS, advertised

SKIP = 125  # the exit status by which a script, like `check`, says that it cannot tell


class Mistake(UsageError):
    """The question makes no sense to a build: it names a case or a target that is not there."""


def observe(
    question: Question, cases: list[str], interpreter: Interpreter, version: Version | None, scratch: Path, workers: str
) -> Observation:
    """Raises `Unavailable` if the build cannot be tested, and `Mistake` if the question makes no sense to it."""
    variables = own_variables(scratch, interpreter.python) | interpreter.variables
    request = {"package": question.package, "suite": interpreter.suite, "borrowed": interpreter.borrowed}
    settings = None if question.script else {**_portable(question.settings(cases)), "workers": workers}
    reply = ask(interpreter.python, {**request, "question": settings}, variables, scratch)
    if reply.get("disk_full"):
        raise DiskFull
    if "mistake" in reply or "untestable" in reply:
        stop_if_full(scratch)
    if version and "file" in reply:
        _confirm(question.package, reply, interpreter.home, version)
    if "mistake" in reply:
        raise Mistake(reply["mistake"])
    if "untestable" in reply:
        raise Unavailable(reply["untestable"])
    if question.script:
        readings = {question.script: _run_script(question, interpreter.python, variables)}
    else:
        readings = {r["case"]: Reading(verdict=r["verdict"], message=redacted(r["message"])) for r in reply["results"]}
    if any(reading.verdict != Verdict.PASS for reading in readings.values()):
        stop_if_full(scratch)
    return Observation(readings=readings, commit=reply["commit"], notes=interpreter.notes)


def _portable(settings: dict[str, Any]) -> dict[str, Any]:
    """Another interpreter may not see the entry points that this one has."""
    targets = advertised(TARGET_ENTRY_POINTS)
    return {**settings, "target": [targets.get(name, name) for name in settings["target"]]}


def _confirm(package: str, reply: dict[str, Any], home: Path | None, expected: Version) -> None:
    """Most packages state their version without their wheel's labels, so only what both state must agree."""
    try:
        got = Version(reply["version"] or "")
    except InvalidVersion:
        got = None
    if got and reply["stated"] and got.public == expected.public:
        return
    if home and not Path(reply["file"]).is_relative_to(home):
        raise Unavailable(f"another copy of {package} was imported, from {os.path.dirname(reply['file'])}")
    if got and reply["stated"]:
        same_release = Version(got.base_version) == Version(expected.base_version)
        if package.lower() == "torch" or not same_release or (got.dev and expected.dev and got.dev != expected.dev):
            raise Unavailable(f"{package} imports as version {got}, not {expected}")


def _run_script(question: Question, python: str, variables: dict[str, str]) -> Reading:
    assert question.script
    script = os.path.abspath(question.script)
    runners = {".py": [python], ".sh": [] if os.access(script, os.X_OK) else ["bash"]}
    command = [*runners.get(Path(script).suffix.lower(), []), script]
    try:
        finished = run_child(command, env=variables, timeout=question.timeout or Settings().timeout)
    except OSError as error:
        raise UsageError(
            f"Cannot start the script {question.script}: {error.strerror}. Check its first line."
        ) from error
    verdicts = {None: Verdict.TIMEOUT, 0: Verdict.PASS, SKIP: Verdict.SKIPPED}
    verdict = verdicts.get(finished.status, Verdict.CRASH if (finished.status or 0) < 0 else Verdict.ERROR)
    return Reading(verdict=verdict, message=redacted(f"the script {finished.ending}\n{finished.tail}".strip()))
