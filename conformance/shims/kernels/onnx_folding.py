"""Turning the weights of native RNN nodes into initializers. The exporter's own folding stops at a size."""

import sys

from onnxscript import ir, optimizer

_NATIVE, _WEIGHTS = ("RNN", "GRU", "LSTM"), slice(1, 4)
_REARRANGING = ("Slice", "Concat", "Unsqueeze", "Cast", "Identity")


def fold_weights(model: ir.Model) -> None:
    natives = [node for node in ir.traversal.RecursiveGraphIterator(model.graph) if node.op_type in _NATIVE]
    waiting, folded = [value for node in natives for value in node.inputs[_WEIGHTS]], set()
    while waiting:
        node = None if (value := waiting.pop()) is None else value.producer()
        if node is not None and node.op_type in _REARRANGING and node not in folded:
            folded.add(node)
            waiting += node.inputs
    if folded:
        optimizer.fold_constants(model, should_fold=folded.__contains__, output_size_limit=sys.maxsize)
