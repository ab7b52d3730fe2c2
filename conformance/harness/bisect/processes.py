"""Asking a question of another interpreter, through inside.py."""

import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from conformance.harness.bisect.cache import digest
from conformance.harness.bisect.disk import from_full_disk, stop_if_full
from conformance.harness.core.errors import Unavailable
from conformance.harness.system.children import run_child

INSIDE = Path(__file__).with_name("inside.py")
IMPORT_SECONDS = 600


def own_variables(scratch: Path, python: str) -> dict[str, str]:
    """For a process that must not share a compile cache with another build, nor write into an installation."""
    (scratch / "tmp").mkdir(exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    return {
        **inherited,
        "PATH": os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", os.defpath)]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "TMPDIR": str(scratch / "tmp"),  # Inductor keeps its precompiled headers there, whatever its cache folder
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"),
        "TRITON_CACHE_DIR": str(scratch / "triton"),
        "TORCH_EXTENSIONS_DIR": str(scratch / "extensions"),
    }


def ask(python: str, request: dict[str, Any], variables: Mapping[str, str], scratch: Path) -> dict[str, Any]:
    """What inside.py replies in that interpreter."""
    asked, replied = scratch / "request.json", scratch / "reply.json"
    asked.write_text(json.dumps(request), encoding="utf-8")
    try:
        # Each case has a time limit of its own.
        limit = None if request.get("question") else IMPORT_SECONDS
        finished = run_child([python, str(INSIDE), str(asked), str(replied)], env=variables, timeout=limit)
    except OSError as error:
        if from_full_disk(error):
            raise
        raise Unavailable(f"the build's Python does not start: {error.strerror}") from error
    try:
        return json.loads(replied.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        stop_if_full(scratch)
        reason = f"the build does not import: the process {finished.ending}"
        raise Unavailable(f"{reason}\n{finished.tail}".strip()) from None


@dataclass(frozen=True)
class InterpreterFacts:
    version: str | None = None
    abi: str | None = None
    stamp: str = ""


@cache
def survey(python: str, package: str) -> InterpreterFacts:
    with tempfile.TemporaryDirectory() as folder, suppress(Unavailable):
        scratch = Path(folder)
        facts = ask(python, {"package": package, "survey": True}, own_variables(scratch, python), scratch)
        return InterpreterFacts(facts["version"], facts["abi"], digest(facts["stamp"]))
    return InterpreterFacts()
