"""One generated program: a value on each axis of the grammar, and the label that spells it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from conformance.harness.cases.axes import CONFIG, OWN_SCRIPT, PROGRAM, spell_label
from conformance.harness.cases.config import SIZE_FIELDS, Config, read_checked
from conformance.harness.cases.grammar import (
    AXES,
    BY_HAND,
    CALLS,
    FIXED,
    KINKED,
    PACKED,
    READS,
    SCRIPTS,
    SIZES,
    TRAINS,
    TRANSFORMS,
    is_unrolled,
    needs_of,
    objection,
    passes_of,
    varies,
)
from conformance.harness.core.needs import Need

# Stock PyTorch unrolls a dense sequence of fixed length. The passes over a long one then share it, down to this.
_SHORTEST_LONG = 66
_CONFIG_AXES = [name for name in AXES if name not in PROGRAM]
_WEIGHTED_FRONTS = ("linear", "normed", "affine", "activated", "convolved", "embedded")


@dataclass(frozen=True)
class Recipe:
    """One program of the grammar. Its sizes and its script may be any, and not only those that `AXES` names."""

    config: Config
    state: str = "given"
    module: str = "layers"
    drops: str = "none"
    weights: str = "initial"
    input: str = "dense"
    shapes: str = "static"
    values: str = "normal"
    before: str = "none"
    structure: str = "single"
    after: str = "none"
    actions: str = SCRIPTS["once"]
    derivative: str = "none"
    recurrence: str = "none"
    header: str = "unbind"
    gather: str = "stack"
    carry: str = "names"
    autocast: bool = False
    returns: str = "alone"
    #: The length of a dynamic program's example. A label does not tell it.
    example_length: int = 4

    @classmethod
    def of(cls, row: Mapping[str, Any], actions: str | None = None, **sizes: int) -> "Recipe":
        """An axis that `row` lacks gets its plain value. `sizes` are fields of `Config`, in place of the class's."""
        row = {**{name: values[0] for name, values in AXES.items()}, **row}
        config = Config(
            row["type"],
            row["direction"] == "bi",
            row["layers"],
            row["dtype"],
            bias=row["bias"],
            batch_first=row["layout"] == "batchfirst",
            batched=row["layout"] != "unbatched",
            given_state=row["state"] == "given",
            dropout={"none": 0.0, "idle": 0.5, "total": 1.0}[row["drops"]],
        ).but(**(sizes or _class_sizes(row["size"], row)))
        own = {name: row[name] for name in AXES if name not in (*_CONFIG_AXES, "size", "script")}
        return cls(config, actions=actions or SCRIPTS[row["script"]], **own)

    @classmethod
    def parse(cls, label: str) -> "Recipe":
        """The inverse of `label`. One that names no program is a `ValueError` with the cause."""
        row = read_checked(label, {**CONFIG, **PROGRAM, **OWN_SCRIPT})
        config, actions = Config.of({name: row.pop(name) for name in CONFIG if name in row}), row.pop("actions", None)
        if config.layers not in AXES["layers"]:
            raise ValueError(f"it has more than {max(AXES['layers'])} layers")
        row = {**cls(config).row, "size": "tiny", **row}
        sizes = {name: getattr(config, name) for name in SIZE_FIELDS} if row["size"] == "tiny" else {}
        recipe = cls.of(row, actions, **sizes)
        if recipe.label != label:
            raise ValueError(f"it is spelled {recipe.label}")
        if not set(recipe.actions) & set(CALLS):
            raise ValueError("its script makes no call")
        if reason := objection(recipe.row):
            raise ValueError(reason)
        return recipe

    @cached_property
    def row(self) -> dict[str, Any]:
        """Its value on each axis: `custom` for sizes or a script of its own."""
        config, own = self.config, self.config.axes
        row = {
            **{name: own.get(name) if name in _CONFIG_AXES else getattr(self, name, None) for name in AXES},
            "layout": "unbatched" if not config.batched else "batchfirst" if config.batch_first else "timefirst",
            "script": next((name for name, actions in SCRIPTS.items() if actions == self.actions), "custom"),
        }
        alike = (name for name in SIZES if all(own.get(k, size) == size for k, size in _class_sizes(name, row).items()))
        return {**row, "size": next(alike, "custom")}

    @property
    def label(self) -> str:
        """The config's label, then each value that is not the plain one."""
        config = self.config.but(given_state=True)
        if self.row["size"] != "custom":
            config = config.but(**_class_sizes("tiny", self.row))
        own = {"actions": self.actions} if self.row["script"] == "custom" else {}
        return "-".join(filter(None, [config.label, spell_label(self.row | own, {**PROGRAM, **OWN_SCRIPT})]))

    @property
    def needs(self) -> Need:
        return needs_of(self.row) | (Need.LIVE if "w" in self.actions else Need.NOTHING)

    @property
    def by_hand(self) -> bool:
        return self.recurrence in BY_HAND

    @property
    def packed(self) -> bool:
        return self.input in PACKED

    @property
    def trains(self) -> bool:
        return self.derivative in TRAINS

    @property
    def training_mode(self) -> bool:
        return self.drops == "total" or (self.derivative != "none" and self.drops != "idle")

    @property
    def steps(self) -> int:
        """How many a compiler that unrolls has to trace. A derivative counts twice on top."""
        length = self.config.length if is_unrolled(self.row) else min(self.config.length, SIZES["crowded"][0])
        return length * passes_of(self.row) * (1 if self.derivative == "none" else 3)

    @property
    def varying(self) -> tuple[str, ...]:
        """The sizes that differ between its calls."""
        return tuple(size for size in FIXED if varies(self.row, size))

    @property
    def opens_plainly(self) -> bool:
        """Whether a call on ordinary values comes first, since unusual ones may blot out its only sequence."""
        return self.values in ("zeros", "nonfinite") and (self.config.batch == 1 or not self.config.batched)

    @property
    def input_names(self) -> list[str]:
        states = self.state_names if self.state == "given" else []
        lengths = ["lengths"] if self.input in PACKED[:3] else []
        return ["x", *lengths, *states, *(["flag"] if self.structure == "branch" else [])]

    @property
    def differentiated(self) -> list[str]:
        """The inputs that require a gradient. As in a training loop, the data of a call to `backward` does not."""
        states = self.state_names if self.trains else []
        return ["x", *states] if self.derivative == "backward" else states

    @property
    def state_names(self) -> list[str]:
        return ["h", "c"][: len(self.config.state_sizes)]

    @property
    def output_names(self) -> list[str]:
        if self.derivative in TRANSFORMS:
            return [f"the result of {self.derivative}"]
        return self.returned(self.state_names)

    def returned(self, states: list[str]) -> list[str]:
        if self.after in ("none", "residual", "final"):
            return states if self.after == "final" else ["y", *states]
        if (self.after, self.returns) == ("head", "alone"):
            return ["y"]
        taken = ["taken"] if self.before in _WEIGHTED_FRONTS else []
        return [*self.reads, *{"alone": [], "states": states, "every": [*taken, "y", *states]}[self.returns]]

    @property
    def reads(self) -> list[str]:
        """What it computes from the RNN's results, each under its word."""
        if self.after == "reads":
            return [word for word in (*READS, "head") if not (self.trains and word in KINKED)]
        return [self.after] if self.after in READS or (self.after == "head" and self.returns != "alone") else []

    def state_shapes(self, config: Config) -> list[tuple[int, ...]]:
        """At the sizes of one call. A cell's states have no axis for layers."""
        return [shape[self.module == "cell" :] for shape in config.state_shapes]


def _class_sizes(size: str, row: Mapping[str, Any]) -> dict[str, int]:
    sizes = dict(zip(SIZE_FIELDS, SIZES[size], strict=True))
    if size == "long" and is_unrolled(row):
        sizes["length"] = max(sizes["length"] // (passes_of(row) * (1 + (row["module"] == "cell"))), _SHORTEST_LONG)
    return sizes
