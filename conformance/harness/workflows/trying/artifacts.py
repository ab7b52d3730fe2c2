"""The files that `try --save` keeps, each route's in a folder of its own."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from conformance.harness.core.errors import UsageError
from conformance.harness.report.try_record import OWN_FOLDER, SCRIPT

ARTIFACTS = "artifacts"
_MODELS = ("model.onnx", "model.pt2", "model.pt")
_FILES = (SCRIPT, "example.npz", "example.pt", *_MODELS)  # the model comes last, so that it never lacks the others


def folder_names(targets: Collection[str]) -> dict[str, str]:
    """A vendor chooses its target's name, which must not lead to another folder."""
    names: dict[str, str] = {}
    for target in targets:
        name = re.sub(r"[^a-z0-9_-]", "_", target.lower())[:100] or "_"
        while name in names.values():
            name += "_"
        names[target] = name
    return names


def publish(checked: Path | None, out: Path, name: str) -> str | None:
    """Moves the files of a `checked` folder into place, each in one step, and returns the model's path below `out`.

    An earlier trial's files for that route are removed, since they would pass for this one's.
    """
    folder, new = out / ARTIFACTS / name, [file for file in _FILES if checked and (checked / file).exists()]
    try:
        for file in (file for file in reversed(_FILES) if file not in new):
            (folder / file).unlink(missing_ok=True)
        if not checked:
            with suppress(OSError):  # it is absent, or holds other files
                folder.rmdir()
            return None
        folder.mkdir(parents=True, exist_ok=True)
        for file in new:
            os.replace(checked / file, folder / file)
    except OSError as error:
        raise UsageError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
    return f"{ARTIFACTS}/{name}/{new[-1]}"


def calling_code(model: Path) -> str:
    """The script beside that file, as it runs from any folder."""
    script = model.with_name(SCRIPT).read_text(encoding="utf-8")
    return script.replace(OWN_FOLDER, f"Path({str(model.parent.resolve())!a})", 1)
