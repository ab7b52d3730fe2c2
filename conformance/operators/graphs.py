"""The ONNX model that holds a node."""

from typing import TYPE_CHECKING, Any

from conformance.harness.cases.onnx_equations import INPUTS, OUTPUTS, PASSES, operand_shapes
from conformance.operators.attributes import attributes_of, inputs_of, outputs_of
from conformance.operators.axes import SIZES
from conformance.operators.nodes import Node
from conformance.operators.random_inputs import Arrays, NodeCall

if TYPE_CHECKING:
    from onnx import ModelProto

# The oldest that serves each opset. Before 4, every initializer had to be an input too.
_IR_VERSIONS = {7: 4, 14: 7, 22: 10}
_TYPES = {"float16": "FLOAT16", "float32": "FLOAT", "float64": "DOUBLE", "bfloat16": "BFLOAT16"}


def model_of(node: Node, constants: Arrays, call: NodeCall) -> "ModelProto":
    from onnx import TensorProto, helper

    sizes: dict[str, Any] = SIZES[node.size]._asdict()
    sizes |= {axis: axis for axis in ("length", "batch") if node.dynamic in (axis, "both")}
    shapes = operand_shapes(node.operator, len(PASSES[node.direction]), node.layout, **sizes)

    def type_of(name: str) -> int:
        return getattr(TensorProto, "INT32" if name == "sequence_lens" else _TYPES[node.dtype])

    def slots(every: tuple[str, ...], present: list[str]) -> list[str]:
        names = [name if name in present else "" for name in every]
        return names if node.spelling == "explicit" else names[: every.index(present[-1]) + 1]

    inputs, outputs = slots(INPUTS[node.operator], inputs_of(node)), slots(OUTPUTS[node.operator], outputs_of(node))
    graph = helper.make_graph(
        [helper.make_node(node.operator, inputs, outputs, name="node", **attributes_of(node))],
        node.label,
        [helper.make_tensor_value_info(name, type_of(name), shapes[name]) for name in call.names],
        [helper.make_tensor_value_info(name, type_of(name), shapes[name]) for name in call.expected],
        [helper.make_tensor(name, type_of(name), x.shape, x.tobytes(), raw=True) for name, x in constants.items()],
    )
    opsets = [helper.make_opsetid("", node.opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSIONS[node.opset])
