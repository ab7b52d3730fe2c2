"""The relu inside ONNX Runtime's RNN node makes 0 of NaN, which the unrolled steps of stock PyTorch keep."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from conformance.shims.kernels.onnx_packing import Op, counted, running

_FLOAT = 1  # onnx.TensorProto's code


def with_nans(op: Op, x: Any, weights: Sequence[Any], h: Any, lengths: Any, results: Sequence[Any], ways: int) -> Any:
    """The `results` of a node of so many directions, with NaN where the steps would have it.

    Up to the first NaN, the node's states are right. So all sums are taken again from them, at once, which finds that
    NaN whether it came from the input, the state, a weight or two infinities. Every later step is NaN.
    """
    (w, r, *biases), (y, last) = weights, results
    ends = op("Gather", op("Shape", x), 0) if lengths is None else counted(op, x, lengths)
    inside = op("Unsqueeze", running(op, x, ends), [1, 3])
    held, first, earlier = op("Where", inside, y, h), op("Unsqueeze", h, [0]), []
    for reverse in range(ways):
        own, start = (op("Slice", part, [reverse], [reverse + 1], [1]) for part in (held, first))
        row = op("Concat", *((own, start) if reverse else (start, own)), axis=0)
        earlier.append(op("Slice", row, [reverse], [2**62 if reverse else -1], [0]))
    operands = op("Unsqueeze", x, [1]), op("Concat", *earlier, axis=1)
    turned = partial(op, "Transpose", perm=[0, 1, 3, 2])  # a transposed weight would be folded into a second copy
    sums = [turned(op("MatMul", m, turned(v))) for v, m in zip(operands, (w, r), strict=True)]
    total = op("Cast", op("Sum", *sums, *(op("Unsqueeze", bias, [1]) for bias in biases)), to=_FLOAT)
    zero = op("CastLike", 0.0, total)
    nans = op("Where", op("And", op("IsNaN", total), inside), total, zero)
    steps = op("ReduceSum", nans, [3])
    since = [op("CumSum", op("Slice", steps, [d], [d + 1], [1]), 0, exclusive=1, reverse=d) for d in range(ways)]
    nans = op("Where", inside, op("Add", nans, op("Concat", *since, axis=1)), zero)
    anywhere = op("ReduceSum", nans, [0], keepdims=0)
    return op("Add", y, op("CastLike", nans, x)), op("Add", last, op("CastLike", anywhere, x))
