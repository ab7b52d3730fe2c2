"""Freezes the scored programs for the grammar's rarer values, in fixtures/covers/: python -m tools.cover_features

Such a value meets only the axes that bear on it. Lines that are there stay, and only what a list lacks is added.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from random import Random
from typing import Any

from conformance.harness.cases.axes import FRONTS, RESIZINGS, SLICES, SPELLING
from conformance.harness.cases.cover import COVERS, Frozen, read_cover
from conformance.harness.cases.grammar import AXES, BY_HAND, READS, TRAINS, objection
from conformance.harness.cases.recipe import Recipe
from conformance.harness.system.files import write_atomically
from tools.covering import Axes, Row

_CANDIDATES = 100  # rows built for each one that is kept
_Meeting = frozenset[tuple[str, Any]]


@dataclass
class Family:
    """Programs on these `axes`, and plain on the others. Each of `groups` has axes whose values must all meet."""

    axes: Axes
    groups: Sequence[str | Axes]
    sizes: Mapping[str, int] = field(default_factory=dict)
    actions: str | None = None

    def wanted(self) -> list[_Meeting]:
        groups = [{name: self.axes[name] for name in g.split()} if isinstance(g, str) else g for g in self.groups]
        return [frozenset(zip(group, values, strict=True)) for group in groups for values in product(*group.values())]

    def holds(self, row: Row) -> bool:
        free = ("size", "script") if self.sizes else ()
        return all(row[name] in self.axes.get(name, values[:1]) for name, values in AXES.items() if name not in free)

    def completed(self, meeting: _Meeting, random: Random) -> Row | None:
        """A valid row with those values, by chance."""
        row = {**{name: values[0] for name, values in AXES.items() if name not in self.axes}, **dict(meeting)}
        for name, values in self.axes.items():
            options = [row[name]] if name in row else random.sample(list(values), len(values))
            row[name] = next((value for value in options if not objection({**row, name: value})), None)
            if row[name] is None:
                return None
        return row


_LAYOUTS, _BEFORE = ("timefirst", "batchfirst"), ("linear", *FRONTS, *RESIZINGS)
_NETWORK: Axes = {"type": ("gru", "lstm"), "direction": ("uni", "bi"), "layers": (1, 2), "layout": _LAYOUTS}
_AROUND: Axes = {
    **_NETWORK,
    "bias": (True, False),
    "state": ("given", "absent", "filled"),
    "before": ("none", *_BEFORE),
}
_LOOP: Axes = {
    "recurrence": BY_HAND,
    **{name: AXES[name] for name in SPELLING},
    "type": ("tanh", "relu", "gru", "lstm"),
}
_LOOP = {**_LOOP, "module": ("cell",), "layout": _LAYOUTS, "state": ("given", "absent", "learned")}
_SPELLED, _LONGER = ["recurrence", *SPELLING, "type"], {"length": 9}
_UPDATED: Axes = {**_NETWORK, "type": ("tanh", "gru", "lstm", "lstmp"), "drops": AXES["drops"]}

FAMILIES = {
    # A rewrite may need its operator to be the only reader of a result, or go wrong only if it is not.
    "edges": [
        Family(
            {**_AROUND, "after": (*READS, "head"), "returns": AXES["returns"]},
            [
                *(f"after {name}" for name in ("returns", "direction", "layers", "type")),
                *(f"before {name}" for name in ("returns", "direction", "layers", "type", "layout", "bias")),
                {"after": SLICES, "direction": ("bi",), "layout": _LAYOUTS},
                {"after": SLICES, "direction": ("bi",), "returns": ("alone",)},
                *({"before": (a,), "after": (b,)} for a, b in [("flipped", "mirrored"), ("swapped", "transposed")]),
            ],
        ),
        Family(
            {**_AROUND, "type": AXES["type"], "after": ("reads",), "returns": ("every",)},
            ["type", "type direction", {"type": ("gru", "lstm"), "direction": ("bi",), "layout": _LAYOUTS}],
        ),
        Family(
            {
                **_NETWORK,
                "input": ("unsorted",),
                "after": ("last", "ends", "pooled", "reads"),
                "before": ("none", "affine"),
            },
            ["after", "direction", "before", {"after": ("last", "reads"), "direction": ("uni",)}],
        ),
        Family(
            {
                **_AROUND,
                "after": (*READS, "reads"),
                "returns": AXES["returns"],
                "derivative": TRAINS,
                "script": ("stream",),
            },
            ["before", "after"],
        ),
        Family({**_AROUND, "direction": ("bi",), "after": ("head",), "script": ("reloaded",)}, ["before"]),
    ],
    "updates": [
        Family(
            {**_UPDATED, "autocast": (True,), "derivative": TRAINS, "script": ("epochs",)},
            ["type direction", "type derivative", "drops derivative"],
        ),
        Family({**_UPDATED, "drops": ("none",), "autocast": (True,), "script": ("reloaded",)}, ["type", "direction"]),
        Family(
            {**_UPDATED, "dtype": AXES["dtype"], "derivative": TRAINS[:1], "script": ("epochs",)},
            ["dtype drops", "type"],
        ),
        Family(
            {
                **_NETWORK,
                "dtype": AXES["dtype"],
                "module": AXES["module"],
                "input": ("dense", "unsorted"),
                "script": ("reloaded",),
            },
            ["dtype module", "dtype direction", "dtype type", "input direction"],
        ),
    ],
    "recurrences": [
        Family(_LOOP, _SPELLED),
        Family({**_LOOP, "dtype": AXES["dtype"], "derivative": TRAINS}, [*_SPELLED, "dtype"]),
        Family({**_LOOP, "shapes": ("batchwise",)}, ["recurrence", "gather"], {"batch": 9}, "ls"),
        Family(
            {**_LOOP, "shapes": ("dynamic",)},
            ["header layout", "recurrence gather", "recurrence carry", "recurrence layout", "type"],
            _LONGER,
            "ls",
        ),
        Family(
            {**_LOOP, "shapes": ("dynamic",), "derivative": TRAINS}, [*_SPELLED, "recurrence derivative"], _LONGER, "ls"
        ),
    ],
}


def extended(frozen: list[Frozen], families: list[Family]) -> list[Frozen]:
    found, random = list(frozen), Random(0)
    for family in families:
        rows = [row for line in found if family.holds(row := Recipe.parse(line.label).row)]
        wanted = [each for each in family.wanted() if not any(each <= row.items() for row in rows)]
        wanted = [each for each in wanted if not objection(dict(each))]
        while wanted:
            built = filter(None, (family.completed(wanted[0], random) for _ in range(_CANDIDATES)))
            if best := max(built, key=lambda row: sum(each <= row.items() for each in wanted), default=None):
                found.append(Frozen(Recipe.of(best, family.actions, **family.sizes).label))
            wanted = [each for each in wanted[1:] if not (best and each <= best.items())]
    return found


if __name__ == "__main__":
    for name, families in FAMILIES.items():
        lines = extended(read_cover(name), families)
        write_atomically(COVERS / f"{name}.txt", "".join(f"{line}\n" for line in lines))
        print(f"{name}: {len(lines)} programs")
