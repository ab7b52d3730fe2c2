"""Adding nodes to the graph that the dynamo ONNX exporter is building, and to the bodies of its loops."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnxscript import evaluator, ir, opset18
from torch.onnx._internal.exporter._tensors import SymbolicTensor

_names = itertools.count()


def origin(value: Any) -> Any:
    """The node of the exported program that a value was translated from, unless it is an input or a Python number."""
    producer = value.producer() if isinstance(value, ir.Value) else None
    return None if producer is None else producer.meta.get("node")


class Builder:
    """Called as `op(name, *inputs, **attributes)`. Python numbers and lists become constants."""

    def __init__(self, nodes: list[ir.Node] | None = None) -> None:
        self.nodes = evaluator.default().nodes if nodes is None else nodes  # type: ignore[attr-defined]

    def __call__(self, name: str, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
        values = [value if value is None or isinstance(value, ir.Value) else self._constant(value) for value in inputs]
        # The exporter's own kind of value, on which later translations can use Python's operators.
        results = [SymbolicTensor(opset18, name=f"rnn_{next(_names)}") for _ in range(outputs or 1)]
        node = ir.Node("", name, values, ir.convenience.convert_attributes(attributes), outputs=results)
        self.nodes.append(node)
        return node.outputs if outputs else node.outputs[0]

    def notes(self, value: ir.Value) -> dict[str, Any]:
        return value.meta.setdefault("rnn_conformance", {})

    def _constant(self, value: Any) -> ir.Value:
        return self("Constant", value=ir.tensor(np.array(value)))

    def scan(
        self, step: Callable[..., Sequence[Any]], state: Sequence[Any], sequences: Sequence[Any], reverse: bool
    ) -> Sequence[Any]:
        """The last state, then every step's first state. `step(op, *state, *slices)` gives the next state."""
        body, arguments = Builder([]), [ir.Value(name=f"rnn_{next(_names)}") for _ in (*state, *sequences)]
        stepped = step(body, *arguments)
        results = [*stepped, body("Identity", stepped[0])]
        return self(
            "Scan",
            *state,
            *sequences,
            outputs=len(results),
            body=ir.Graph(arguments, results, nodes=body.nodes, name=f"rnn_{next(_names)}"),
            num_scan_inputs=len(sequences),
            scan_input_directions=[int(reverse)] * len(sequences),
            scan_output_directions=[int(reverse)],
        )
