"""Fault: a Python loop over a dynamic size fixes that size, and the graph grows with every turn.

Cause: `range`, `unbind` and the like need a number, so tracing takes the example's, and records each turn.
Fix: trace one turn with a symbol for its index, and make a `scan` of it. That turn stands for all later ones if nothing
was decided by the index, and nothing but tensors changed. Any other loop is left to stock PyTorch, and if the trace
then fails, the error says where and why. As in `loop`, an export fixes a length of `Dim.AUTO`.

    rolling                   drives a loop, and proves that a turn stands for the rest, by `index` and `state`
    turn, scanning, safe_scan make a functional graph of that turn, and a scan of the graph
    sequences, calls          ranges and lists of a dynamic length, and the calls that make and use them
    in_dynamo                 one tracer, with `dynamo_tracer` and `dynamo_objects`
    in_export                 the other, which runs real Python: see `shadows`, `stand_ins` and `python_objects`
"""

from contextlib import AbstractContextManager

from conformance.shims import Claim, Shim
from conformance.shims.mechanism.patching import together
from conformance.shims.python_loops import in_dynamo, in_export, safe_scan


def patch() -> AbstractContextManager[None]:
    return together(in_export.patch(), in_dynamo.patch(), safe_scan.patch())


shim = Shim(
    name="python-loops",
    fault="a Python loop over a dynamic size fixes that size, and is unrolled",
    patch=patch,
    claims=[
        Claim("rnn/recurrences/{dynamic,size}-*", ["compile", "inductor", "export*", "aoti", "onnx"]),
        # Not on `export-core`, where `out[t] = h` has no derivative, at a fixed length either.
        Claim("rnn/recurrences/training-*", ["compile", "inductor", "export", "export-strict", "aoti", "onnx"]),
    ],
    needs=["loop"],
)
