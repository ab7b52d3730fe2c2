"""ONNX Runtime 1.32 crashes as it fuses a float16 product with a Transpose of its batch axis.

A linear layer behind a batch-first RNN is such a product. An extra axis parts the two nodes.
"""

from onnxscript import ir

from conformance.shims.kernels.onnx_builder import Builder


def _would_crash(node: ir.Node) -> bool:
    if node.op_type != "MatMul":
        return False
    x, weight = node.inputs
    assert x is not None and weight is not None
    source = x.producer()
    if source is None or source.op_type != "Transpose" or x.dtype != ir.DataType.FLOAT16:
        return False
    order = source.attributes.get_ints("perm", [])
    return len(order) > 2 and order[0] != 0 and weight.shape is not None and len(weight.shape) == 2


def part_from_transposes(graph: ir.Graph) -> None:
    for node in list(filter(_would_crash, ir.traversal.RecursiveGraphIterator(graph))):
        op, (x, weight) = Builder([]), node.inputs
        product = op("Squeeze", op("MatMul", op("Unsqueeze", x, [0]), weight), [0])
        assert node.graph is not None
        ir.convenience.replace_nodes_and_values(node.graph, node, [node], op.nodes, node.outputs, [product])
