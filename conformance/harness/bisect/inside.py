"""The part of a probe that runs in the build's interpreter: python inside.py REQUEST.json REPLY.json

Until the build has been imported it uses the standard library alone, in a form that Python 3.9 can run.
"""

from __future__ import annotations

import errno
import importlib
import json
import os
import re
import sys
import sysconfig
from importlib import metadata
from typing import Any


def modules_of(package: str) -> list[str]:
    """The names by which a distribution is imported, its namesake first."""
    namesake = re.sub(r"[-.]", "_", package).lower()
    try:
        files = [file.parts for file in metadata.distribution(package).files or [] if file.parts[0] != ".."]
    except metadata.PackageNotFoundError:
        return [namesake]
    found = [parts[:-1] for parts in files if parts[-1] == "__init__.py"]
    found += [(parts[0].partition(".")[0],) for parts in files if len(parts) == 1 and parts[0].endswith((".py", ".so"))]
    names = [".".join(parts) for parts in found if parts and all(part.isidentifier() for part in parts)]
    names = [name for name in names if not name.startswith("__editable__")]
    return sorted(names, key=lambda name: (name.lower() != namesake, name[0] == "_", name.count("."))) or [namesake]


def listed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def identify(package: str) -> dict[str, Any]:
    """Import the package, and say which one came."""
    module = importlib.import_module(modules_of(package)[0])
    if not getattr(module, "__file__", None):
        raise ImportError(f"{module.__name__} is only a folder, with no __init__.py")
    own = getattr(module, "__version__", None)
    commits = [getattr(getattr(module, "version", None), "git_version", None)]
    commits += [getattr(module, name, None) for name in ("__git_version__", "__commit__")]
    return {
        "version": str(own) if isinstance(own, str) else listed_version(package),
        "stated": isinstance(own, str),
        "file": os.path.abspath(module.__file__ or ""),
        "commit": next(
            (text for text in commits if isinstance(text, str) and re.fullmatch("[0-9a-f]{7,64}", text)), None
        ),
    }


def survey(package: str) -> dict[str, Any]:
    """What an interpreter has. The metadata names a build that does not import."""
    facts: dict[str, Any] = {"version": listed_version(package), "abi": sysconfig.get_config_var("EXT_SUFFIX")}
    installed = sorted(f"{found.metadata['Name']} {found.version}" for found in metadata.distributions())
    try:
        module = identify(package)
        facts["version"] = module["version"] or facts["version"]
        installed += [str(module["commit"]), str(os.path.getmtime(module["file"]))]
    except BaseException:
        pass
    return {**facts, "stamp": " ".join(installed)}


def judge(question: dict[str, Any]) -> list[dict[str, Any]]:
    from conformance.harness.core.errors import Unavailable, describe

    try:
        from conformance.harness.runner.execution.scheduler import Scheduler, worker_count
        from conformance.harness.runner.planning.models import examine, fitted
        from conformance.harness.runner.planning.settings import Settings
        from conformance.harness.runner.planning.survey import survey_here
    except Exception as error:
        raise Unavailable(f"rnn-conformance does not import with this build: {describe(error)}") from error
    workers = worker_count(question.pop("workers"))
    settings = Settings.parse(**question)
    with Scheduler(settings.forks, workers) as scheduler:
        jobs = fitted(survey_here(settings).jobs, examine(settings, scheduler), settings)
        return [result.model_dump(mode="json") for result in scheduler.run(jobs)]


def answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        reply = identify(request["package"])
    except BaseException as error:
        return {"untestable": f"{request['package']} does not import: {type(error).__name__}: {error}"}
    if request["question"] is None:
        return reply
    if sys.version_info < (3, 11):  # noqa: UP036
        return {**reply, "untestable": "the suite needs Python 3.11 or later; a script of your own does not"}
    sys.path[:] = [*request["suite"], *sys.path, *request["borrowed"]]
    from conformance.harness.core.errors import DiskFull, Unavailable, UsageError, describe

    try:
        return {**reply, "results": judge(request["question"])}
    except Exception as error:
        if isinstance(error, DiskFull) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return {**reply, "disk_full": True}
        if isinstance(error, UsageError):
            return {**reply, "untestable" if isinstance(error, Unavailable) else "mistake": str(error)}
        last = str(error).strip().rpartition("\n")[2] if type(error).__name__ == "HarnessError" else describe(error)
        return {**reply, "untestable": f"the suite broke on it: {last}"}


def main(request_path: str, reply_path: str) -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != here]
    with open(request_path, encoding="utf-8") as file:
        request = json.load(file)
    reply = survey(request["package"]) if request.get("survey") else answer(request)
    with open(reply_path, "w", encoding="utf-8") as file:
        json.dump(reply, file)
    os._exit(0)  # a build's exit handlers must not hold the search up


if __name__ == "__main__":
    main(*sys.argv[1:])
