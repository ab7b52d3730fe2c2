"""An ATen RNN in standard ONNX operators: a native node for each layer, or a Scan where that cannot serve."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnxscript import ir

from conformance.shims.kernels.onnx_builder import Builder
from conformance.shims.kernels.onnx_packing import length_of, running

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
        x, *states = (
            op("Cast", value, to=inner) if widened or value.dtype != inner else value for value in (x, *states)
        )
        params = [op("Cast", weight, to=inner) if widened else weight for weight in params]
        finals = []
        for first in range(0, self.layers * directions, directions):
            weights = [params[index * each : (index + 1) * each] for index in range(first, first + directions)]
            initial = [op("Slice", state, [first], [first + directions], [0]) for state in states]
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
        y, *final = op(node, *inputs, outputs=1 + len(initial), hidden_size=self.hidden, **attributes)
        if self.name == "rnn_relu":
            y, final = self._with_nans(x, (w, r, *biases), initial[0], lengths, y, final[0])
        if not self.bidirectional:
            return [op("Squeeze", y, [1]), *final]
        return [op("Concat", op("Gather", y, 0, axis=1), op("Gather", y, 1, axis=1), axis=2), *final]

    def _with_nans(
        self, x: Any, weights: Sequence[Any], h: Any, lengths: Any, y: Any, last: Any
    ) -> tuple[Any, list[Any]]:
        """The relu inside ONNX Runtime's node makes 0 of NaN, which the unrolled steps of stock PyTorch keep.

        Up to the first NaN, the node's states are right. So all sums are taken again from them, at once, which finds
        that NaN whether it came from the input, the state, a weight or two infinities. Every later step is NaN.
        """
        op, (w, r, *biases), directions = self.op, weights, range(1 + self.bidirectional)
        inside = op("Unsqueeze", running(op, x, length_of(op, x) if lengths is None else lengths), [1, 3])
        held, first, earlier = op("Where", inside, y, h), op("Unsqueeze", h, [0]), []
        for reverse in directions:
            own, start = (op("Slice", part, [reverse], [reverse + 1], [1]) for part in (held, first))
            row = op("Concat", *((own, start) if reverse else (start, own)), axis=0)
            earlier.append(op("Slice", row, [reverse], [2**62 if reverse else -1], [0]))
        operands = op("Unsqueeze", x, [1]), op("Concat", *earlier, axis=1)
        turned = partial(op, "Transpose", perm=[0, 1, 3, 2])  # a transposed weight would be folded into a second copy
        sums = [turned(op("MatMul", m, turned(v))) for v, m in zip(operands, (w, r), strict=True)]
        total = op("Cast", op("Sum", *sums, *(op("Unsqueeze", bias, [1]) for bias in biases)), to=ir.DataType.FLOAT)
        zero = op("CastLike", 0.0, total)
        nans = op("Where", op("And", op("IsNaN", total), inside), total, zero)
        steps = op("ReduceSum", nans, [3])
        since = [op("CumSum", op("Slice", steps, [d], [d + 1], [1]), 0, exclusive=1, reverse=d) for d in directions]
        nans = op("Where", inside, op("Add", nans, op("Concat", *since, axis=1)), zero)
        anywhere = op("ReduceSum", nans, [0], keepdims=0)
        return op("Add", y, op("CastLike", nans, x)), [op("Add", last, op("CastLike", anywhere, x))]

    def _scanned(self, x: Any, initial: list[Any], weights: Sequence[Any], lengths: Any) -> list[Any]:
        op, results = self.op, []
        masks = [] if lengths is None else [op("Unsqueeze", running(op, x, lengths), [2])]
        for reverse, own in enumerate(weights):
            state = [op("Gather", part, reverse, axis=0) for part in initial]
            *final, output = self._direction(x, state, own, masks, bool(reverse))
            results.append([output, *(op("Unsqueeze", part, [0]) for part in final)])
        outputs, *finals = zip(*results, strict=True)
        return [op("Concat", *outputs, axis=2), *(op("Concat", *parts, axis=0) for parts in finals)]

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
