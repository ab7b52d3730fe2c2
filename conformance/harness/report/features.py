"""Features in families. A bug seldom tells one half type from the other, or one way of packing from the next."""

from collections.abc import Mapping

from conformance.harness.report.shrunk import Value

_TINY = {"length": 3, "batch": 5, "input_size": 7, "hidden_size": 11, "projection": 8}
_FAMILIES: dict[str, dict[str, tuple[Value, ...]]] = {
    "type lstm": {"type": ("lstm", "lstmp")},
    "half": {"dtype": ("f16", "bf16")},
    "packed": {"input": ("packed", "sorted", "unsorted", "listed", "sequences")},
    "varying": {"shapes": ("dynamic", "batchwise"), "dynamic": (True,)},
    "gradient": {"derivative": ("backward", "accumulate", "grad", "second", "jvp"), "gradients": (True,)},
    "dropout": {"drops": ("idle", "total")},
    "large": {"values": ("spiky",), "weights": ("trained", "retentive")},
    "single": {"layout": ("unbatched",), "batched": (False,), "batch": (1,), "length": (1,)},
    "layout batchfirst": {"batch_first": (True,)},
    "several": {"structure": ("chain", "shared", "pair", "chunks", "branch"), "state": ("handed",)},
}
_APART = ("none", "alone", "scaled", "view", "residual", "final")  # from the other work around an RNN
_FAMILY_OF = {
    (axis, value): family for family, axes in _FAMILIES.items() for axis, values in axes.items() for value in values
}


def families(features: Mapping[str, Value]) -> frozenset[str]:
    return frozenset(filter(None, (family(axis, value) for axis, value in features.items())))


def family(axis: str, value: Value) -> str | None:
    if found := _FAMILY_OF.get((axis, value)):
        return found
    if axis == "layers":
        return "stacked" if value != 1 else None
    if axis in ("before", "after", "returns") and value not in _APART:
        return axis
    if axis in _TINY and isinstance(value, int):
        return (axis if axis in ("length", "batch") else "width") if value > _TINY[axis] else None
    return f"{axis} {value}"


def kin(axis: str, value: Value) -> tuple[Value, ...]:
    """The values of that axis which are in this one's family."""
    return _FAMILIES.get(_FAMILY_OF.get((axis, value), ""), {}).get(axis, (value,))
