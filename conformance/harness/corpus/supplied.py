"""Results that were made elsewhere, in the place of a runtime."""

import filecmp
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np

from conformance.harness.corpus.manifest import Script
from conformance.harness.corpus.tensors import read_tensor


def load_supplied(corpus: Path, results: Path, script: Script, path: str) -> Callable[..., list[np.ndarray]]:
    """As an adapter's `load`. Each call gives the outputs of the model's next data set."""
    model = [each.folder for each in script.models].index(Path(path).parent.name)
    if not (results / script.models[model].folder).is_dir():
        raise FileNotFoundError(f"the results have no folder {script.models[model].folder}")
    calls = (call for call in script.calls if call.model == model)

    def run(*inputs: np.ndarray) -> list[np.ndarray]:
        name = (call := next(calls)).folder(script)
        outputs: list[np.ndarray] = []
        for place in count():
            files = [file for kind in ("pb", "npy") if (file := results / name / f"output_{place}.{kind}").exists()]
            expected = corpus / name / f"output_{place}.pb"
            if files and expected.exists() and filecmp.cmp(files[0], expected, shallow=False):
                del files[0]  # the results were written into a copy of the corpus
                if not files:
                    raise FileNotFoundError(f"{name}/{expected.name} is the corpus's expected output, and no result")
            if len(files) > 1:
                raise ValueError(f"{name} has output_{place} twice, as .pb and as .npy")
            if not files and place < len(call.outputs):
                raise FileNotFoundError(f"the results have no {name}/output_{place}.pb or .npy")
            outputs += map(read_tensor, files)
            if place == len(call.outputs):  # one too many is enough to be wrong
                break
        return outputs

    return run
