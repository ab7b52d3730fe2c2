"""A trace in a bug report's folder: `trace/N.json` for each step, with its arrays as .npy and its tensors as .pt."""

import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from itertools import count
from pathlib import Path
from typing import Any, get_args

import numpy as np

from conformance.harness.core.compare import Array, OwnScale, Tolerance
from conformance.harness.core.trace import Step
from conformance.harness.core.values import is_tensor, leaves

FOLDER = "trace"
_RECORDS = {kind.__name__: kind for kind in (*get_args(Step), Array, Tolerance, OwnScale)}


def save_step(folder: Path, place: int, step: Step) -> None:
    (folder := folder / FOLDER).mkdir(exist_ok=True)
    for stale in folder.glob(f"{place}-*"):  # an exported file takes the place of its module
        stale.unlink()
    names = (f"{place}-{number}" for number in count())

    def encoded(value: Any) -> Any:
        if is_dataclass(value) or isinstance(value, OwnScale):
            keys = OwnScale._fields if isinstance(value, OwnScale) else [each.name for each in fields(value)]
            return {"record": type(value).__name__, **{key: encoded(getattr(value, key)) for key in keys}}
        if any(map(is_tensor, leaves(value))):  # in one file, which keeps their strides and any packed sequence
            import torch

            torch.save(value, folder / (name := f"{next(names)}.pt"))
            return {"tensors": name}
        if isinstance(value, np.ndarray):
            np.save(folder / (name := f"{next(names)}.npy"), value)
            return {"array": name, "dtype": value.dtype.name}
        return list(map(encoded, value)) if isinstance(value, list | tuple) else value

    (folder / f"{place}.json").write_text(json.dumps(encoded(step), indent=1) + "\n", encoding="utf-8")


def note_survived(folder: Path, place: int) -> None:
    (folder / FOLDER).mkdir(exist_ok=True)
    (folder / FOLDER / f"{place}.survived").touch()


def saved_steps(folder: Path) -> Iterator[tuple[Step, bool]]:
    """Each with whether the case went on although that step failed, as it does after a refusal that it wanted."""
    folder = folder / FOLDER

    def decoded(value: dict[str, Any]) -> Any:
        if "record" in value:
            return _RECORDS[value.pop("record")](**value)
        if "tensors" in value:
            import torch

            return torch.load(folder / value["tensors"], weights_only=False)
        if "array" in value and value["dtype"] == "bfloat16":
            import ml_dtypes

            return np.load(folder / value["array"]).view(ml_dtypes.bfloat16)
        return np.load(folder / value["array"]) if "array" in value else value

    for place in range(len(list(folder.glob("*.json")))):
        step = json.loads((folder / f"{place}.json").read_text(encoding="utf-8"), object_hook=decoded)
        yield step, (folder / f"{place}.survived").exists()
