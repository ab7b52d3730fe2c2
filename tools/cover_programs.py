"""Freezes the scored programs, fixtures/covers/programs.txt: python -m tools.cover_programs

Lines that are there stay, since their ids are released. Only what the cover lacks is added.
"""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any

from conformance.harness.cases.axes import SPELLING
from conformance.harness.cases.cover import COVERS, Frozen, read_cover
from conformance.harness.cases.grammar import AXES, needs_of, objection
from conformance.harness.cases.recipe import Recipe
from conformance.harness.core.needs import Need, Tier
from conformance.harness.system.files import write_atomically
from tools.covering import Axes, Row, Valid, cover

STRENGTH = 3
# Three-way, the rest of the grammar would take tens of thousands of programs. `cover_features` covers it.
_LEFT_OUT = ("recurrence", *SPELLING, "autocast", "returns")
_LAST = {
    "state": "kept",
    "weights": "frozen",
    "shapes": "dynamic",
    "before": "view",
    "after": "head",
    "script": "edited",
}
COVERED: Axes = {
    name: values[: values.index(_LAST[name]) + 1] if name in _LAST else values
    for name, values in AXES.items()
    if name not in _LEFT_OUT
}
_ONNX = Need.PYTHON | Need.DYNAMIC
_EXPORT = _ONNX | Need.STRIDES | Need.TRAINING | Need.MUTATION
_TRAINING = _EXPORT | Need.GRADIENTS
_BRANCHING, _LIVE = _EXPORT | Need.BRANCHES, ~Need.NOTHING
# Values that hide the faults of whatever they meet, so that every other combination must also occur without them.
# These leave few values to compare: one step of one sequence, NaN, or nothing from the layers below.
MASKING: Axes = {"size": ("ones",), "values": ("nonfinite",), "drops": ("total",)}
# These stock PyTorch cannot hand to a vendor, and many a vendor lacks the other dtypes.
_REFUSED: Axes = {**MASKING, "input": AXES["input"][1:], "shapes": ("dynamic",)}
_UNCOMMON: Axes = {**_REFUSED, "dtype": AXES["dtype"][1:]}


def _within(route: Need, without: Axes | None = None) -> Valid:
    def valid(row: Row) -> bool:
        hides = any(row.get(name) in values for name, values in (without or {}).items())
        return not hides and needs_of(row) in route and not objection(row)

    return valid


# The cover is complete within each. Beside it: how many of its programs the standard level gives to each tier.
KINDS: dict[str, tuple[Valid, dict[Tier, int]]] = {
    "what stock PyTorch exports to ONNX, in float32": (
        _within(_ONNX, {**_UNCOMMON, "type": ("lstmp",)}),
        {Tier.NATIVE: 1, Tier.VARIANT: 2, Tier.MAIN: 4},
    ),
    "what stock PyTorch exports, in float32": (_within(_EXPORT, _UNCOMMON), {Tier.VARIANT: 1, Tier.MAIN: 1}),
    "the legacy ONNX exporter, unmasked": (_within(_ONNX, MASKING), {Tier.MAIN: 4}),
    "the legacy ONNX exporter": (_within(_ONNX), {Tier.MAIN: 1}),
    "the dynamo ONNX exporter": (_within(_ONNX | Need.BRANCHES), {Tier.MAIN: 1}),
    "a subclass of Target": (_within(_ONNX | Need.STRIDES), {}),
    "a route without gradients or branches": (_within(_EXPORT), {Tier.MAIN: 1}),
    "an exported program": (_within(_BRANCHING), {}),
    "what stock PyTorch trains, in float32": (_within(_TRAINING, _UNCOMMON), {Tier.VARIANT: 1, Tier.MAIN: 2}),
    "a route that trains": (_within(_TRAINING), {Tier.MAIN: 2}),
    "an exported program that trains": (_within(_TRAINING | Need.BRANCHES), {}),
    "what stock PyTorch compiles, in float32": (_within(_LIVE, _UNCOMMON), {Tier.MAIN: 2}),
    "what stock PyTorch compiles": (_within(_LIVE, _REFUSED), {}),
    "a live module, unmasked": (_within(_LIVE, MASKING), {}),
    "a live module": (_within(_LIVE), {}),
}
_SMOKE = {"what stock PyTorch exports to ONNX, in float32": 2, "what stock PyTorch trains, in float32": 2}
_MOST_STEPS = 12
# Only a single pass keeps the whole of a long dense sequence, and the search has no reason to choose one.
_LONGEST = [{"type": kind, "size": "long"} for kind in ("tanh", "gru", "lstm")]
_LONGEST += [{**row, "derivative": "accumulate"} for row in _LONGEST]


def _pairs(row: Row) -> set[Any]:
    return set(combinations(row.items(), 2))


def _most_varied(rows: list[Row], seen: set[Any]) -> Iterator[str]:
    """The labels of quick programs, each with the most pairs of values that those before it lack.

    Stock PyTorch refuses most that are packed or dynamic at once, so only every third may be.
    """
    rows = list(filter(_is_quick, rows))
    for turn in range(len(rows)):
        allowed = [row for row in rows if turn % 3 == 1 or (row["input"], row["shapes"]) == ("dense", "static")]
        rows.remove(best := max(allowed or rows, key=lambda row: len(_pairs(row) - seen)))
        seen |= _pairs(best)
        yield Recipe.of(best).label


def _is_quick(row: Row) -> bool:
    """Stock PyTorch unrolls every step."""
    return Recipe.of(row).steps <= _MOST_STEPS * (1 + (row["derivative"] != "none")) and row["size"] not in (
        "wide",
        "long",
    )


def extended(frozen: list[Frozen]) -> list[Frozen]:
    found = list(frozen) or [Frozen(Recipe.of(row).label) for row in _LONGEST]
    rows = [Recipe.parse(line.label).row for line in found]
    seen: set[Any] = set()
    for name, (valid, shares) in KINDS.items():
        own = [row for row in rows if valid(row)]
        added = cover(COVERED, STRENGTH, valid, own)[len(own) :]
        varied = _most_varied([] if frozen else added, seen)
        tiers = {label: tier for tier, count in shares.items() for label in islice(varied, count)}
        smoke = list(islice(varied, _SMOKE.get(name, 0)))
        labels = [Recipe.of(row).label for row in added]
        found += [Frozen(label, tiers.get(label, Tier.ALL), label in smoke) for label in labels]
        rows += added
        print(f"{name}: {len(own) + len(added)} programs")
    return found


if __name__ == "__main__":
    file = COVERS / "programs.txt"
    write_atomically(file, "".join(f"{line}\n" for line in extended(read_cover() if file.exists() else [])))
