"""The axes along which cases differ, each with its words in a label, and the one way to read and to spell a label.

An axis maps each of its values to a word. The first value is the plain one, and most labels leave its word out.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from conformance.harness.cases.onnx_equations import ACTIVATIONS


class Free(NamedTuple):
    """An axis of any value, which is spelled after a prefix. It is a number, unless it has a pattern."""

    prefix: str
    pattern: str | None = None


Table = Mapping[str, Mapping[Any, str] | Free]


def _plain(first: Any, *others: str) -> dict[Any, str]:
    return {first: "", **{word: word for word in others}}


KINDS = ("tanh", "relu", "gru", "lstm", "lstmp")
ACTIONS, MAX_ACTIONS = "clsftbeuv", 24  # each letter is explained in script.py

#: The fields of `Config`. Every label starts with the first four.
CONFIG: Table = {
    "kind": {kind: kind for kind in KINDS},
    "bidirectional": {False: "uni", True: "bi"},
    "layers": Free("l"),
    "precision": {name: name for name in ("f32", "f64", "f16", "bf16")},
    "bias": {True: "", False: "nobias"},
    "batch_first": {False: "", True: "batchfirst"},
    "batched": {True: "", False: "unbatched"},
    "given_state": {True: "", False: "nostate"},
    "length": Free("t"),
    "batch": Free("b"),
    "input_size": Free("i"),
    "hidden_size": Free("h"),
    "projection": Free("p"),
}

#: What stands between a program's input and its RNN, beside a plain linear layer, and what it reads of the results.
FRONTS = ("normed", "affine", "activated", "convolved", "embedded", "joined", "flipped", "swapped")
RESIZINGS = ("cropped", "thinned", "padded")
SLICES = ("last", "first", "tail", "early", "rows", "ahead", "back", "ends", "top", "bottom", "merged", "classified")
MAPS = ("halves", "pooled", "peak", "rectified", "squashed", "rescaled", "normalized", "skip", "mirrored", "transposed")
#: The ways to spell a hand-written recurrence.
SPELLING: dict[str, dict[Any, str]] = {
    "header": _plain(
        *("unbind", "indexed", "lagged", "alternate", "reversed", "countdown"),
        *("enumerated", "zipped", "split", "chunked", "iterated"),
    ),
    "gather": _plain("stack", "cat", "written", "summed"),
    "carry": _plain("names", "tupled", "slots", "attribute", "unset", "scalar", "inner"),
}

#: What a generated program adds to its config. docs/programs.md says what each value means.
PROGRAM: dict[str, dict[Any, str]] = {
    "size": _plain("tiny", "ones", "aligned", "wide", "long", "crowded"),
    "state": _plain("given", "absent", "learned", "handed", "kept", "filled"),
    "module": _plain("layers", "cell"),
    "recurrence": _plain("none", "stepped", "layernorm", "minimal", "attention", "masked"),
    **SPELLING,
    "autocast": {False: "", True: "autocast"},
    "drops": _plain("none", "idle", "total"),
    "weights": _plain("initial", "trained", "tied", "frozen", "retentive"),
    "input": _plain("dense", "sorted", "unsorted", "listed", "sequences"),
    "shapes": _plain("static", "dynamic", "batchwise"),
    "values": _plain("normal", "zeros", "spiky", "nonfinite", "strided"),
    "before": _plain("none", "linear", "scaled", "view", *FRONTS, *RESIZINGS),
    "structure": _plain("single", "chain", "shared", "pair", "chunks", "branch"),
    "after": _plain("none", "residual", "final", "head", *SLICES, *MAPS, "reads"),
    "returns": _plain("alone", "states", "every"),
    "script": _plain("once", "stream", "twins", "edited", "epochs", "reloaded"),
    "derivative": _plain("none", "backward", "accumulate", "grad", "second", "jvp", "vmap"),
}
OWN_SCRIPT: Table = {"actions": Free("do", f"[{ACTIONS}w]{{1,{MAX_ACTIONS}}}")}

#: The fields of a hand-built ONNX `Node`. None marks an axis that does not apply.
NODE: dict[str, dict[Any, str]] = {
    "operator": {"RNN": "rnn", "GRU": "gru", "LSTM": "lstm"},
    "direction": {"forward": "forward", "reverse": "reverse", "bidirectional": "bi"},
    "layout": {0: "", 1: "layout1"},
    "sequence_lens": {"absent": "", **{kind: f"{kind}-lens" for kind in ("full", "ragged", "short", "zero")}},
    "activation": {"default": "", **{name: name.lower() for name in ACTIVATIONS}},
    "slot": {"candidate": "", "gates": "gates", "output": "output", None: ""},
    "alpha_beta": {"given": "", "default": "defaults", "padded": "padded", None: ""},
    "mixed": {False: "", True: "mixed", None: ""},
    "clip": {"absent": "", "gates": "clip", "cell": "clip-cell"},
    "input_forget": {False: "", True: "coupled", None: ""},
    "peepholes": {False: "", True: "peepholes", None: ""},
    "linear_before_reset": {False: "", True: "linear", None: ""},
    "bias": {True: "", False: "nobias"},
    "initial_h": {True: "", False: "noh0"},
    "initial_c": {True: "", False: "noc0", None: ""},
    "y": {True: "", False: "noy"},
    "y_h": {True: "", False: "noyh"},
    "y_c": {True: "", False: "noyc", None: ""},
    "initializers": {"weights": "", "none": "fed-weights", "all": "fixed-states"},
    "spelling": {"brief": "", "explicit": "explicit", "no-hidden-size": "unsized"},
    "dynamic": {"none": "", "batch": "dynamic-batch", "length": "dynamic-length", "both": "dynamic"},
    "size": _plain("small", "square", "aligned", "long", "one-step", "one-row", "empty"),
    "dtype": {"float32": "", "float16": "f16", "float64": "f64", "bfloat16": "bf16"},
    "opset": {14: "", 7: "opset7", 22: "opset22"},
}


def read_label(label: str, table: Table) -> dict[str, Any]:
    """The value of each axis that the label names, in its order. Raises a `ValueError` with the cause."""
    meanings = {
        word: (name, value)
        for name, axis in table.items()
        if not isinstance(axis, Free)
        for value, word in axis.items()
        if word
    }
    free = {name: axis for name, axis in table.items() if isinstance(axis, Free)}
    row: dict[str, Any] = {}
    parts = label.split("-")
    while parts:
        count = 2 if "-".join(parts[:2]) in meanings else 1  # a word may have a hyphen
        word, parts = "-".join(parts[:count]), parts[count:]
        found = meanings.get(word)
        for name, (prefix, pattern) in () if found else free.items():
            if match := re.fullmatch(f"{prefix}({pattern or '[0-9]+'})", word):
                found = name, match[1] if pattern else int(match[1])
        if not found:
            raise ValueError(f"'{word}' in '{label}' is not an option")
        if found[0] in row:
            raise ValueError(f"'{word}' repeats or contradicts an earlier word of '{label}'")
        row[found[0]] = found[1]
    return row


def spell_label(row: Mapping[str, Any], table: Table) -> str:
    """In the table's order. An axis that the row lacks, or whose value has no word, is left out."""
    words = [
        f"{axis.prefix}{row[name]}" if isinstance(axis, Free) else axis.get(row[name])
        for name, axis in table.items()
        if name in row
    ]
    return "-".join(filter(None, words))
