"""The grammar of generated programs: its axes, which values go together, and what they ask of a route.

docs/programs.md says what each value means.
"""

from collections.abc import Mapping
from typing import Any

from conformance.harness.cases.axes import (
    FRONTS,
    KINDS,
    MAPS,
    PROGRAM,
    RESIZINGS,
    SLICES,
    SPELLING,
)
from conformance.harness.core.needs import Need

# Length, batch, input, hidden and projection. No class is large in every way.
SIZES = {
    "tiny": (3, 5, 7, 11, 8),
    "ones": (1, 1, 7, 11, 8),
    "aligned": (4, 16, 32, 64, 16),
    "wide": (2, 3, 1032, 136, 72),
    "long": (264, 17, 5, 6, 4),
    "crowded": (5, 1100, 5, 6, 4),
}
_MOST_PASSES = 6  # enough for any two features, so that no combination of three is lost
# Each letter is an action of `script.py`.
SCRIPTS = {"once": "l", "stream": "svbfbuvle", "twins": "ltltse", "edited": "sefls"}
SCRIPTS |= {"epochs": "lbulbusbuvlbulb", "reloaded": "llwlswl"}
CALLS = "clsf"
UPDATE = -0.9  # the factor by which `u` or `w` changes every weight
# The first value of each is the plain one, to which a failure shrinks.
AXES: dict[str, tuple[Any, ...]] = {
    "type": KINDS,
    "direction": ("uni", "bi"),
    "layers": (1, 2, 3),
    "dtype": ("f32", "f64", "f16", "bf16"),
    "bias": (True, False),
    "layout": ("timefirst", "batchfirst", "unbatched"),
    **{name: tuple(words) for name, words in PROGRAM.items()},
}
PACKED = AXES["input"][1:]
TRAINS, TRANSFORMS = ("backward", "accumulate"), ("grad", "second", "jvp", "vmap")
_SLOPES = (*TRAINS, "grad", "second", "jvp")
_GATED, _HALVES = ("lstm", "lstmp"), ("f16", "bf16")
BY_HAND, READS = AXES["recurrence"][1:], (*SLICES, *MAPS)
_WITHOUT_OPERATOR = ("layernorm", "minimal")
INDEXED = ("indexed", "lagged", "alternate", "reversed", "countdown", "enumerated")  # the headers that give an index
KINKED = ("peak", "rectified")
# What keeps a size from varying, outside a hand-written recurrence: a loop fixes the length, and a buffer the batch.
FIXED: dict[str, dict[str, tuple[Any, ...]]] = {
    "length": {"module": ("cell",), "structure": ("chunks",)},
    "batch": {"layout": ("unbatched",), "state": ("kept",), "input": ("listed",)},
}

_Rule = tuple[str, dict[str, tuple[Any, ...]]]


def _other_than(name: str, *values: Any) -> tuple[Any, ...]:
    return tuple(value for value in (*AXES[name], "custom") if value not in values)


def _only(reason: str, given: dict[str, tuple[Any, ...]], **allowed: tuple[Any, ...]) -> list[_Rule]:
    """A program with the `given` values has one of the `allowed` ones on each of those axes."""
    return [(reason, {**given, name: _other_than(name, *values)}) for name, values in allowed.items()]


_FINITE, _BACKWARD = ("normal", "zeros", "strided"), ("none", *TRAINS)
_BY_HAND_RULES: list[_Rule] = [
    *(
        ("only a hand-written recurrence has a spelling", {"recurrence": ("none",), name: AXES[name][1:]})
        for name in SPELLING
    ),
    ("only a hand-written recurrence varies its batch alone", {"recurrence": ("none",), "shapes": ("batchwise",)}),
    *_only(
        "a hand-written recurrence is a loop over a cell, on a dense batch and with little around it",
        {"recurrence": BY_HAND},
        type=KINDS[:4],
        direction=("uni",),
        layers=(1,),
        layout=("timefirst", "batchfirst"),
        state=("given", "absent", "learned"),
        module=("cell",),
        autocast=(False,),
        weights=("initial",),
        input=("dense",),
        values=_FINITE,
        before=("none", "linear"),
        structure=("single", "chain"),
        after=("none", "final", "head"),
        derivative=_BACKWARD,
    ),
    *_only("a LayerNorm cell is an LSTM's", {"recurrence": ("layernorm",)}, type=("lstm",)),
    *_only("a minimal cell is a GRU's", {"recurrence": ("minimal",)}, type=("gru",)),
    *_only("a decoder has gates", {"recurrence": ("attention",)}, type=("gru", "lstm")),
    *_only("rounding must not move a reset", {"recurrence": ("masked",)}, before=("none",), structure=("single",)),
    *_only(
        "a loop cannot keep clear of a relu's kink", {"recurrence": BY_HAND, "type": ("relu",)}, derivative=("none",)
    ),
    *_only("writing a result into its place takes an index", {"gather": ("written",)}, header=INDEXED),
    *_only("a running sum in a half type has few digits", {"gather": ("summed",)}, dtype=("f32", "f64")),
    *_only("a state that starts as None or 0 is not given", {"carry": ("unset", "scalar")}, state=("absent",)),
    *_only("only a minimal cell takes 0 for a state", {"carry": ("scalar",)}, recurrence=("minimal",)),
    *_only("only plain cells are stacked", {"carry": ("inner",)}, recurrence=("stepped", "layernorm")),
]
_EDGES: list[dict[str, tuple[Any, ...]]] = [
    {"before": (*FRONTS, *RESIZINGS)},
    {"after": (*READS, "reads")},
    {"state": ("filled",)},
    {"returns": AXES["returns"][1:]},
]
_EDGE_RULES: list[_Rule] = [
    *(
        rule
        for edge in _EDGES
        for rule in _only(
            "these operators stand around one whole RNN, on a batch of finite values",
            edge,
            layout=("timefirst", "batchfirst"),
            module=("layers",),
            recurrence=("none",),
            autocast=(False,),
            values=_FINITE,
            structure=("single",),
            derivative=_BACKWARD,
        )
    ),
    *(
        ("no input keeps a relu clear of its kink through these", {**edge, "type": ("relu",), "derivative": TRAINS})
        for edge in _EDGES
    ),
    ("rounding flips the gradient at a kink", {"after": KINKED, "derivative": TRAINS}),
    ("rounding flips the gradient at a kink", {"before": ("activated",), "derivative": TRAINS}),
    ("tokens have no gradient", {"before": ("embedded",), "derivative": ("backward",)}),
    *_only(
        "a batch norm is folded in eval mode", {"before": ("normed",)}, derivative=("none",), drops=("none", "idle")
    ),
    *_only("it changes the length", {"before": RESIZINGS}, input=("dense",), shapes=("static",)),
    *_only("a slice of some rows or steps fixes a size", {"after": ("early", "rows", "reads")}, shapes=("static",)),
    ("it returns the states already", {"returns": AXES["returns"][1:], "after": ("none", "residual", "final")}),
]
_LASTING_RULES: list[_Rule] = [
    (
        "autocast adds up a weight's gradient in bfloat16, which leaves a long sum few digits",
        {"autocast": (True,), "size": ("long", "crowded"), "derivative": TRAINS},
    ),
    *_only(
        "a long memory is a raised bias of the gate that forgets, in a plain network",
        {"weights": ("retentive",)},
        type=("gru", *_GATED),
        bias=(True,),
        values=("normal", "strided"),
        structure=("single",),
        derivative=_BACKWARD,
    ),
    *_only(
        "autocast lowers a plain float32 network",
        {"autocast": (True,)},
        type=("tanh", "gru", *_GATED),
        dtype=("f32",),
        state=("given", "absent"),
        module=("layers",),
        input=("dense",),
        shapes=("static",),
        values=("normal", "zeros"),
        before=("none",),
        structure=("single",),
        after=("none", "final"),
        derivative=_BACKWARD,
    ),
]
# No program has all the values of one of these rules. Most would fail in eager PyTorch, or have no one answer.
RULES: list[_Rule] = [
    *(
        ("a cell is one layer in one direction, with no projection or packing", {"module": ("cell",), name: values})
        for name, values in {"layers": (2, 3), "direction": ("bi",), "type": ("lstmp",), "input": PACKED}.items()
    ),
    (
        "it has nothing to tie",
        {
            "weights": ("tied",),
            "bias": (False,),
            "direction": ("uni",),
            "state": ("given", "absent", "learned", "kept"),
            "structure": ("single", "chain", "shared", "chunks"),
        },
    ),
    ("only training tells a frozen weight", {"weights": ("frozen",), "derivative": ("none", *TRANSFORMS)}),
    ("dropout lies between layers", {"drops": ("idle", "total"), "layers": (1,)}),
    ("only a batch can be packed", {"input": PACKED, "layout": ("unbatched",)}),
    ("a packed batch is not cut or branched on", {"input": PACKED, "structure": ("chunks", "branch")}),
    ("a list of sequences has fixed lengths", {"input": ("sequences",), "shapes": ("dynamic",)}),
    ("a batch of 1100 is too many sequences to list", {"input": ("sequences", "listed"), "size": ("crowded",)}),
    ("an unbatched input has no batch of 1100", {"layout": ("unbatched",), "size": ("crowded",)}),
    *(
        ("it has no size that can vary", dict([("shapes", ("dynamic",)), length, batch]))
        for length in FIXED["length"].items()
        for batch in FIXED["batch"].items()
    ),
    ("a buffer that is written to has no derivative", {"state": ("kept",), "derivative": (*TRAINS, *TRANSFORMS)}),
    ("a NaN that is dropped may or may not stay", {"values": ("nonfinite",), "drops": ("total",)}),
    ("a NaN in the data spoils every gradient", {"values": ("nonfinite",), "input": ("dense",), "derivative": _SLOPES}),
    (
        "a NaN in the data spoils every gradient",
        {"values": ("nonfinite",), "before": ("linear",), "derivative": _SLOPES},
    ),
    (
        "oneDNN's LSTM needs its output",
        {"type": ("lstm",), "module": ("layers",), "after": ("residual",), "derivative": (*TRAINS, "grad", "second")},
    ),
    ("oneDNN's LSTM has one derivative", {"type": ("lstm",), "module": ("layers",), "derivative": ("jvp", "second")}),
    ("a half type leaves a second derivative no digits", {"dtype": _HALVES, "derivative": ("second",)}),
    ("only cells have batching rules", {"module": ("layers",), "derivative": ("vmap",)}),
    ("an LSTM cell has no batching rule", {"type": _GATED, "derivative": ("vmap",)}),
    ("packing has no rule for a transform", {"input": PACKED, "derivative": TRANSFORMS}),
    ("a transform is taken of one branch", {"structure": ("branch",), "derivative": TRANSFORMS}),
    ("a transform cannot keep clear of a relu's kink", {"type": ("relu",), "derivative": ("grad", "second", "jvp")}),
    *(
        ("no input keeps so many relus clear of their kink", {"type": ("relu",), "derivative": TRAINS, name: values})
        for name, values in {
            "size": _other_than("size", "tiny", "ones"),
            "layers": (2, 3),
            "state": ("handed",),
            "structure": ("chain", "shared"),
            "values": ("zeros",),
        }.items()
    ),
    *_BY_HAND_RULES,
    *_EDGE_RULES,
    *_LASTING_RULES,
]


def objection(row: Mapping[str, Any]) -> str | None:
    """Why no program has these values. `row` may lack any of the axes."""
    for reason, rule in RULES:
        for name, values in rule.items():
            if row.get(name) not in values:
                break
        else:
            return reason
    if row.get("size") in ("long", "wide") and passes_of(row) > _MOST_PASSES:
        return f"a long or wide input gets at most {_MOST_PASSES} passes, by layers, directions, modules and models"
    return None


def passes_of(row: Mapping[str, Any]) -> int:
    """How often a compiler has to trace the sequence."""
    modules = 1 + (row.get("state") == "handed") + (row.get("structure") in ("chain", "shared", "pair", "branch"))
    return row.get("layers", 1) * (1 + (row.get("direction") == "bi")) * modules * (1 + (row.get("script") == "twins"))


def is_unrolled(row: Mapping[str, Any]) -> bool:
    return not varies(row, "length") and row["input"] == "dense"


def varies(row: Mapping[str, Any], size: str) -> bool:
    if row["recurrence"] in BY_HAND:
        return row["shapes"] == "dynamic" or (row["shapes"], size) == ("batchwise", "batch")
    return row["shapes"] == "dynamic" and not any(row[name] in values for name, values in FIXED[size].items())


def needs_of(row: Mapping[str, Any]) -> Need:
    """What a route must be able to express, for the axes that `row` has."""
    derivative = row.get("derivative", "none")
    asks = {
        Need.GRADIENTS: derivative != "none",
        Need.LIVE: derivative in TRANSFORMS or row.get("script") == "reloaded",
        Need.TRAINING: row.get("drops") == "total",
        Need.DYNAMIC: row.get("shapes") in ("dynamic", "batchwise"),
        Need.MUTATION: row.get("state") == "kept",
        Need.STRIDES: row.get("values") == "strided",
        Need.BRANCHES: row.get("structure") == "branch",
        Need.ARITHMETIC: row.get("recurrence") in _WITHOUT_OPERATOR,
    }
    return Need(Need.PYTHON.value + sum(need.value for need, asked in asks.items() if asked))
