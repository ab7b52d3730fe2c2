"""The ways in which a target may spell its declarations, read without torch."""

from collections.abc import Iterable

_DTYPES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}


def names(value: object) -> list[str]:
    """One will do for a list."""
    return [str(each) for each in _several(value or ())]


def dtypes(value: object) -> list[str] | None:
    return None if value is None else [_dtype(each, "each of dtypes", _DTYPES) for each in _several(value)]


def precision(value: object) -> str | None:
    return None if value is None else _dtype(value, "precision", {**_DTYPES, "int8": "int8"})


def accumulator(value: object) -> str:
    return _dtype(value, "accumulator", {label: _DTYPES[label] for label in ("f32", "f16")})


def easing(runs_on_torch: bool, declared_precision: object, declared_accumulator: object) -> list[str]:
    """The declarations that ease a verdict, as a report shows them."""
    notes = ["runs on PyTorch's kernels"] if runs_on_torch else []
    if coarser := precision(declared_precision):
        notes.append(f"{coarser} precision")
    if accumulator(declared_accumulator) == "float16":
        notes.append("float16 accumulator")
    return notes


def _several(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _dtype(value: object, what: str, choices: dict[str, str]) -> str:
    for label, name in choices.items():
        if str(value).lower() in (label, name, f"torch.{name}"):
            return name
    raise ValueError(f"{what} must be one of {', '.join(choices)}, not {value!r}")
