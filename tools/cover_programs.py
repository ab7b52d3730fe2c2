"""Freezes the scored programs, fixtures/covers/programs.txt: python -m tools.cover_programs

Lines that are there stay, since their ids are released. Only what the cover lacks is added.
"""

from collections.abc import Iterator
from itertools import combinations, islice
from typing import Any

from conformance.harness.files import write_atomically
from conformance.harness.spec.case import Need, Tier
from conformance.harness.spec.frozen import COVER, Frozen, read_cover
from conformance.harness.spec.grammar import AXES, Recipe, needs_of, objection
from tools.covering import Row, Valid, cover

STRENGTH = 3
_ONNX = Need.PYTHON | Need.DYNAMIC
_EXPORT = _ONNX | Need.STRIDES | Need.TRAINING | Need.MUTATION
_TRAINING = _EXPORT | Need.GRADIENTS
# What stock PyTorch cannot hand to a vendor, or many a vendor lacks. Such a program would hide every other fault.
_HIDING = {"dtype": AXES["dtype"][1:], "type": ("lstmp",), "input": AXES["input"][1:], "shapes": ("dynamic",)}


def _within(route: Need, plain: bool = False) -> Valid:
    def valid(row: Row) -> bool:
        hides = plain and any(row.get(name) in values for name, values in _HIDING.items())
        return not hides and needs_of(row) in route and not objection(row)

    return valid


# The cover is complete within each. Beside it: how many of its programs the standard level gives to each tier.
KINDS: dict[str, tuple[Valid, dict[Tier, int]]] = {
    "what stock PyTorch exports, in float32": (
        _within(_ONNX, plain=True),
        {Tier.NATIVE: 1, Tier.VARIANT: 2, Tier.MAIN: 4},
    ),
    "the legacy ONNX exporter": (_within(_ONNX), {Tier.MAIN: 5}),
    "the dynamo ONNX exporter": (_within(_ONNX | Need.BRANCHES), {Tier.MAIN: 1}),
    "a subclass of Target": (_within(_ONNX | Need.STRIDES), {}),
    "a route without gradients or branches": (_within(_EXPORT), {Tier.VARIANT: 1, Tier.MAIN: 2}),
    "an exported program": (_within(_EXPORT | Need.BRANCHES), {}),
    "a route that trains": (_within(_TRAINING), {Tier.VARIANT: 1, Tier.MAIN: 4}),
    "an exported program that trains": (_within(_TRAINING | Need.BRANCHES), {}),
    "a live module": (_within(~Need.NOTHING), {Tier.MAIN: 2}),
}
_SMOKE, _MOST_STEPS = {"what stock PyTorch exports, in float32": 2, "a route that trains": 2}, 12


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
    found, rows = list(frozen), [Recipe.parse(line.label).row for line in frozen]
    seen: set[Any] = set()
    for name, (valid, shares) in KINDS.items():
        own = [row for row in rows if valid(row)]
        added = cover(AXES, STRENGTH, valid, own)[len(own) :]
        varied = _most_varied([] if frozen else added, seen)
        tiers = {label: tier for tier, count in shares.items() for label in islice(varied, count)}
        smoke = list(islice(varied, _SMOKE.get(name, 0)))
        labels = [Recipe.of(row).label for row in added]
        found += [Frozen(label, tiers.get(label, Tier.ALL), label in smoke) for label in labels]
        rows += added
        print(f"{name}: {len(own) + len(added)} programs")
    return found


if __name__ == "__main__":
    write_atomically(COVER, "".join(f"{line}\n" for line in extended(read_cover() if COVER.exists() else [])))
