"""Writes the frozen list of ONNX nodes: `python -m tools.cover_operators`. Nodes that it already has stay."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from conformance.harness.system.files import write_atomically
from conformance.operators.axes import SCORED, objection
from conformance.operators.nodes import COVER, Node, frozen_nodes
from tools.covering import Axes, Row, cover

HEADER = "# Written by `python -m tools.cover_operators`. docs/operators.md explains the labels.\n"
# These concern the file more than the equations, so one operator shows them.
OF_THE_FILE = ("initializers", "spelling", "dynamic", "size", "dtype", "opset")
# What a value needs beside it.
COMPANIONS: dict[tuple[str, Any], Row] = {
    ("activation", "Tanh"): {"slot": "gates"},
    ("slot", "gates"): {"activation": "HardSigmoid"},
    ("slot", "output"): {"activation": "Softsign"},
    ("mixed", True): {"direction": "bidirectional", "activation": "Relu"},
    ("dtype", "bfloat16"): {"opset": 22},
}
# Each stage completes the pairs among the nodes that have these values. Many runtimes refuse all others.
STAGES: list[Axes] = [
    {"dtype": ["float32"], "layout": [0], "activation": ["default", "Relu", "Tanh", "Sigmoid"]},
    {"dtype": ["float32"]},
    {},
]
UNSCORED = [
    Node("LSTM", clip="cell"),
    Node("LSTM", sequence_lens="zero"),
    Node("LSTM", activation="LeakyRelu", alpha_beta="padded"),
    Node("LSTM", spelling="no-hidden-size"),
    Node("LSTM", size="empty"),
]


def valid(row: Row) -> bool:
    return objection(row) is None


def singles() -> Iterator[Node]:
    """The plain nodes, and those that differ from one in a single feature."""
    for operator in SCORED["operator"]:
        axes = [axis for axis in SCORED if axis != "operator" and (operator == "LSTM" or axis not in OF_THE_FILE)]
        changes = [{axis: value, **COMPANIONS.get((axis, value), {})} for axis in axes for value in SCORED[axis]]
        changes += [{"direction": "bidirectional", "activation": "ScaledTanh"}]
        if operator != "LSTM":
            changes += [{"activation": name, "alpha_beta": "default"} for name in SCORED["activation"]]
        for change in changes:
            with suppress(ValueError):
                yield Node(operator, **change)


def rows_within(axes: Axes, nodes: Iterable[Node]) -> list[Row]:
    return [row for row in map(vars, nodes) if all(row[axis] in values for axis, values in axes.items())]


def completed(kept: Iterable[Node]) -> list[Node]:
    nodes = [*kept, *singles()]
    for stage in STAGES:
        axes = {**SCORED, **stage}
        nodes += [Node(**row) for row in cover(axes, 2, valid, rows_within(axes, nodes))]
    return list(dict.fromkeys([*nodes, *UNSCORED]))


if __name__ == "__main__":
    nodes = completed(frozen_nodes() if COVER.exists() else ())
    write_atomically(COVER, HEADER + "".join(f"{node.label}\n" for node in nodes))
