"""Results that were made elsewhere, in the place of a runtime."""

import filecmp
from collections.abc import Callable
from pathlib import Path

import numpy as np

from conformance.harness.core.errors import describe
from conformance.harness.core.failure import Kind, Outcome, failed, stages
from conformance.harness.corpus.manifest import Script
from conformance.harness.corpus.tensors import read_tensor
from conformance.harness.system.files import read_text

ERROR = "error.txt"
# Every missing result has these very words, and so they are one cause. The failure's context names the file.
MISSING = "a result is missing"


def load_supplied(corpus: Path, results: Path, script: Script, path: str) -> Callable[..., list[np.ndarray]]:
    """As an adapter's `load`. Each call gives the outputs of the model's next data set.

    An error in the model's own folder is that of the first step without results, or else of the last call.
    """
    model = [each.folder for each in script.models].index(folder := Path(path).parent.name)
    calls = [call for call in script.calls if call.model == model]
    refusal = _error_in(results / folder)
    if refusal and not any((results / call.folder(script)).is_dir() for call in calls):
        raise _raised(refusal)
    if not (results / folder).is_dir():
        raise _raised(MISSING, f"there is no folder {folder}")

    def run(*inputs: np.ndarray) -> list[np.ndarray]:
        name = (call := calls.pop(0)).folder(script)
        if error := _error_in(results / name):
            raise _raised(error)
        files = []
        for place in range(len(call.outputs) + 1):  # one too many is enough to be wrong
            if file := _output(corpus, results, f"{name}/output_{place}"):
                files.append(file)
            elif place < len(call.outputs):
                raise _raised(refusal) if refusal else _missing(results, f"{name}/output_{place}")
        if refusal and not calls:
            raise _raised(refusal)
        return list(map(read_tensor, files))

    return run


def _error_in(folder: Path) -> str:
    """The first lines of what the board said there. An empty file, as a redirection leaves it, says nothing."""
    files = [file for file in sorted(folder.glob("*")) if file.name.lower() == ERROR]
    text = "\n".join(map(read_text, files))
    return describe(Exception(text)).partition(": ")[2]


def _output(corpus: Path, results: Path, name: str) -> Path | None:
    proto, array, expected = results / f"{name}.pb", results / f"{name}.npy", corpus / f"{name}.pb"
    # The results may have been written into a copy of the corpus.
    if not proto.exists() or (expected.exists() and filecmp.cmp(proto, expected, shallow=False)):
        return array if array.exists() else None
    if array.exists():
        raise ValueError(f"{name} is there twice, as .pb and as .npy")
    if proto.stat().st_nlink > 1 and expected.exists() and expected.stat().st_nlink > 1:
        raise ValueError(f"{name}.pb is a hard link, so another call's result may have replaced it. Use a new folder")
    return proto


def _missing(results: Path, name: str) -> Outcome:
    copied = (results / f"{name}.pb").exists()
    return _raised(
        MISSING, f"{name}.pb is the corpus's expected output" if copied else f"there is no {name}.pb or .npy"
    )


def _raised(text: str, context: str = "") -> Outcome:
    return failed(Kind.RAISED, stages.current, text, context=context)
