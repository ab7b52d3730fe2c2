"""A repro's kernel calls as one header of C99, for a team that has no Python."""

import json
import math
import textwrap
from pathlib import Path

import numpy as np

from conformance.harness.core.compare import ELEMENT_FACTOR, FLOOR, Tolerance
from conformance.harness.report.templates import render
from conformance.harness.system.files import write_atomically

_ARGUMENTS = ("x", "h_0", "c_0", "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def write_header(index: Path) -> None:
    """`index` lists folders of .npy files. The header is put beside it."""
    calls = json.loads(index.read_text(encoding="utf-8"))
    for call in calls:
        arrays = {file.stem: np.load(file) for file in sorted((index.parent / call["folder"]).glob("*.npy"))}
        call["sizes"] = dict(zip(("length", "batch", "input_size"), arrays["x"].shape, strict=True))
        call["sizes"] |= {"hidden_size": arrays.get("c_0", arrays["h_0"]).shape[1], "output_size": arrays["h"].shape[2]}
        call["arrays"] = [(_type_of(name), name, _listed(array)) for name, array in arrays.items() if array.size]
        limits = Tolerance.of(call["dtype"])
        call["tolerance"] = repr(ELEMENT_FACTOR * limits.limit * limits.eps)
    real = "double" if any(call["dtype"] == "float64" for call in calls) else "float"
    write_atomically(index.with_name("steps.h"), render("steps.h.txt", calls=calls, real=real, floor=FLOOR))


def _type_of(name: str) -> str:
    return "int64_t" if name == "lengths" else "rnn_real" if name in _ARGUMENTS else "double"


def _listed(array: np.ndarray) -> str:
    return textwrap.fill(", ".join(map(_literal, array.ravel().tolist())), 120, break_on_hyphens=False)


def _literal(value: float) -> str:
    """Which reads back as the very same number."""
    if math.isfinite(value):
        return repr(value)
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
