"""An ATen RNN in standard ONNX operators: a native node for each layer, or a Scan where that cannot serve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from onnxscript import ir

from conformance.shims.kernels import onnx_workarounds
from conformance.shims.kernels.onnx_builder import Builder, origin
from conformance.shims.kernels.onnx_nans import with_nans
from conformance.shims.kernels.onnx_packing import counted, running

# For each gate in ONNX's order, its place in PyTorch's.
_GATE_ORDER = {"rnn_tanh": [0], "rnn_relu": [0], "gru": [1, 0, 2], "lstm": [0, 3, 1, 2]}


@dataclass
class Stack:
    """The layers of one call. `name` is the ATen operator's."""

    op: Builder
    name: str
    has_biases: bool
    layers: int
    bidirectional: bool

    def __call__(self, x: Any, states: Sequence[Any], params: Sequence[Any], lengths: Any = None) -> list[Any]:
        """The output and the final states, for an input of (length, batch, features)."""
        op, directions, dtype = self.op, 2 if self.bidirectional else 1, params[0].dtype
        each = len(params) // (self.layers * directions)
        self.hidden = params[0].shape[0] // len(_GATE_ORDER[self.name])
        # The native LSTM has no projection. ONNX Runtime's native nodes lack float64, and abort on an empty batch.
        native = each % 2 == 0 and dtype != ir.DataType.DOUBLE and states[0].shape[1] != 0
        # Runtimes have next to no bfloat16 arithmetic, and a float16 loop would round at every node.
        widened = dtype == ir.DataType.BFLOAT16 or (dtype == ir.DataType.FLOAT16 and not native)
        inner = ir.DataType.FLOAT if widened else dtype
        self.mends_nan = self.name == "rnn_relu" and onnx_workarounds.WANTED.get()
        zeros = all(getattr(origin(state), "target", None) is torch.ops.aten.zeros.default for state in states)
        if native and zeros and not self.mends_nan:
            states = []  # which are a native node's default
        x, *states = (
            op("Cast", value, to=inner) if widened or value.dtype != inner else value for value in (x, *states)
        )
        params = [op("Cast", weight, to=inner) if widened else weight for weight in params]
        finals = []
        for first in range(0, self.layers * directions, directions):
            weights = [params[index * each : (index + 1) * each] for index in range(first, first + directions)]
            rows = [first], [first + directions], [0]
            initial = [op("Slice", state, *rows) if self.layers > 1 else state for state in states]
            x, *final = (self._native if native else self._scanned)(x, initial, weights, lengths)
            finals.append(final)
        results = [x, *(op("Concat", *parts, axis=0) for parts in zip(*finals, strict=True))]
        return [op("Cast", result, to=dtype) if widened else result for result in results]

    def _in_onnx_order(self, weight: Any) -> Any:
        order = _GATE_ORDER[self.name]
        gates = [self.op("Slice", weight, [gate * self.hidden], [(gate + 1) * self.hidden], [0]) for gate in order]
        return self.op("Unsqueeze", self.op("Concat", *gates, axis=0) if len(order) > 1 else weight, [0])

    def _native(self, x: Any, initial: list[Any], weights: Sequence[Any], lengths: Any) -> list[Any]:
        op = self.op
        w, r, *biases = (op("Concat", *map(self._in_onnx_order, same), axis=0) for same in zip(*weights, strict=True))
        attributes: dict[str, Any] = {"direction": "bidirectional" if self.bidirectional else "forward"}
        if self.name == "gru":
            attributes["linear_before_reset"] = 1
        elif self.name != "lstm":
            attributes["activations"] = [self.name.removeprefix("rnn_").title()] * len(weights)
        inputs = (x, w, r, op("Concat", *biases, axis=1) if biases else None, lengths, *initial)
        node = self.name.partition("_")[0].upper()
        y, *final = op(node, *inputs, outputs=3 if node == "LSTM" else 2, hidden_size=self.hidden, **attributes)
        if self.mends_nan:
            y, *final = with_nans(op, x, (w, r, *biases), initial[0], lengths, (y, *final), len(weights))
        if not self.bidirectional:
            return [op("Squeeze", y, [1]), *final]
        return [op("Reshape", op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, 2 * self.hidden]), *final]

    def _scanned(self, x: Any, initial: list[Any], weights: Sequence[Any], lengths: Any) -> list[Any]:
        op, results = self.op, []
        masks = [] if lengths is None else [op("Unsqueeze", running(op, x, counted(op, x, lengths)), [2])]
        for reverse, own in enumerate(weights):
            state = [op("Gather", part, reverse, axis=0) for part in initial]
            *final, output = self._direction(x, state, own, masks, bool(reverse))
            results.append([output, *(op("Unsqueeze", part, [0]) for part in final)])
        outputs, *finals = zip(*results, strict=True)
        output = op("Concat", *outputs, axis=2)
        if masks:  # as a native node's
            output = op("Where", *masks, output, op("CastLike", 0.0, output))
        return [output, *(op("Concat", *parts, axis=0) for parts in finals)]

    def _direction(self, x: Any, state: list[Any], weights: Sequence[Any], masks: list[Any], reverse: bool) -> Any:
        b_ih, b_hh = weights[2:4] if self.has_biases else (None, None)
        matrices = [*weights[:2], *([weights[-1]] if len(weights) % 2 else [])]
        w_ih, w_hh, *w_hr = (self.op("Transpose", matrix, perm=[1, 0]) for matrix in matrices)

        def step(op: Builder, *arguments: Any) -> list[Any]:
            old, (from_input, *mask) = arguments[: len(state)], arguments[len(state) :]
            new = self._cell(op, from_input, _affine(op, old[0], w_hh, b_hh), old)
            new[0] = op("MatMul", new[0], *w_hr) if w_hr else new[0]
            return [op("Where", *mask, *pair) for pair in zip(new, old, strict=True)] if mask else new

        # The extra axis parts a Transpose and Cast from the MatMul: ONNX Runtime 1.32 crashes as it fuses the three.
        from_inputs = self.op("Squeeze", _affine(self.op, self.op("Unsqueeze", x, [0]), w_ih, b_ih), [0])
        return self.op.scan(step, state, [from_inputs, *masks], reverse)

    def _cell(self, op: Builder, from_input: Any, from_hidden: Any, old: Sequence[Any]) -> list[Any]:
        def gates(value: Any, count: int) -> Any:
            return op("Split", value, [self.hidden] * count, axis=1, outputs=count)

        if self.name == "gru":
            (x_reset, x_update, x_new), (h_reset, h_update, h_new) = gates(from_input, 3), gates(from_hidden, 3)
            new = op("Tanh", op("Add", x_new, op("Mul", op("Sigmoid", op("Add", x_reset, h_reset)), h_new)))
            return [op("Add", new, op("Mul", op("Sigmoid", op("Add", x_update, h_update)), op("Sub", old[0], new)))]
        total = op("Add", from_input, from_hidden)
        if self.name != "lstm":
            return [op(self.name.removeprefix("rnn_").title(), total)]
        i, f, g, o = gates(total, 4)
        c = op("Add", op("Mul", op("Sigmoid", f), old[1]), op("Mul", op("Sigmoid", i), op("Tanh", g)))
        return [op("Mul", op("Sigmoid", o), op("Tanh", c)), c]


def _affine(op: Builder, x: Any, transposed_weight: Any, bias: Any) -> Any:
    product = op("MatMul", x, transposed_weight)
    return product if bias is None else op("Add", product, bias)
