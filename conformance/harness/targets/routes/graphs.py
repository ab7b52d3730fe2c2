"""FX, TorchScript and ONNX graphs in one plain form, since their printed forms change with every release."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.fx import GraphModule

from conformance.evidence.modules import PRODUCTS, rnn_modules
from conformance.harness.targets.routes.forms import Handed

_RNN_OPERATOR = re.compile(r"(^|_)(lstm|gru|rnn)($|_)", re.IGNORECASE)
_RNN_FLAGS = ("has_biases", "num_layers", "dropout", "train", "bidirectional", "batch_first")
_expects_rnn = ContextVar("expects_rnn", default=True)


@contextmanager
def expecting_rnn(expected: bool) -> Iterator[None]:
    """For a model that calls no RNN operator, any operator in a graph shows that it was captured."""
    token = _expects_rnn.set(expected)
    try:
        yield
    finally:
        _expects_rnn.reset(token)


@dataclass(frozen=True)
class Node:
    op: str
    attributes: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.op}({', '.join(f'{name}={value}' for name, value in self.attributes.items())})"


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]
    stored: int = 0  # the number of floating-point values that are saved with it
    computed_weights: int = 0  # how many weights and biases of ONNX's RNN nodes are not initializers

    @property
    def rnn_nodes(self) -> list[Node]:
        return [node for node in self.nodes if is_rnn_operator(node.op)]

    @property
    def captured(self) -> bool:
        return bool(self.rnn_nodes if _expects_rnn.get() else self.nodes)

    @property
    def computes(self) -> bool:
        """Whether it holds an RNN, whole or unrolled. Without a product, the example's results were folded into it."""
        return self.captured or any(node.op.lower() in PRODUCTS for node in self.nodes)

    def handed(self, wanted: Iterable[str] = ()) -> Handed:
        """`wanted` are the operators that its format has for the model's layers."""
        others = [("", node.op) for node in self.nodes if not is_rnn_operator(node.op)]
        return Handed.of((node.op for node in self.rnn_nodes), bool(rnn_modules(others)), wanted)


def onnx_operators(model: nn.Module | None) -> set[str]:
    """Those for the model's layers. ONNX has none for a cell, or for an LSTM with a projection."""
    layers = [module for module in model.modules() if isinstance(module, nn.RNNBase)] if model is not None else []
    return {layer.mode.partition("_")[0] for layer in layers if not layer.proj_size}


def is_rnn_operator(name: str) -> bool:
    return bool(_RNN_OPERATOR.search(name)) and "flatten" not in name


def _aten_node(name: str, arguments: list[Any]) -> Node:
    dense = is_rnn_operator(name) and len(arguments) == 9 and isinstance(arguments[3], int)
    return Node(name, dict(zip(_RNN_FLAGS, arguments[3:], strict=True)) if dense else {})


def _stored(tensors: Any) -> int:
    floats = [tensor for tensor in tensors if isinstance(tensor, Tensor) and tensor.is_floating_point()]
    return sum({tensor.data_ptr(): tensor.numel() for tensor in floats}.values())


def from_fx(root: GraphModule, tensors: Any = ()) -> Graph:
    nodes = []
    for module in (module for module in root.modules() if isinstance(module, GraphModule)):
        for node in module.graph.nodes:
            if node.op == "call_module":
                nodes.append(Node(type(module.get_submodule(node.target)).__name__))
            elif node.op in ("call_function", "call_method"):
                name = getattr(node.target, "__name__", str(node.target))
                nodes.append(_aten_node(name.partition(".")[0], list(node.args)))
    return Graph(nodes, _stored(tensors))


def from_program(program: Any) -> Graph:
    return from_fx(program.graph_module, [*program.state_dict.values(), *program.constants.values()])


def from_torchscript(module: nn.Module) -> Graph:
    def walk(block: Any) -> Iterator[Node]:
        for node in block.nodes():
            yield _aten_node(node.kind().partition("::")[2], [value.toIValue() for value in node.inputs()])
            for inner in node.blocks():
                yield from walk(inner)

    return Graph(list(walk(module.inlined_graph)), _stored(module.state_dict().values()))


def from_onnx(model: Any) -> Graph:
    from onnx import TensorProto, helper

    floats = (TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
    nodes: list[Node] = []
    tensors: list[Any] = []
    weights: list[str] = []

    def walk(graph: Any) -> None:
        tensors.extend(getattr(graph, "initializer", ()))
        for node in graph.node:
            attributes = {}
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    walk(attribute.g)
                elif attribute.HasField("t"):
                    tensors.append(attribute.t)
                elif not attribute.ref_attr_name:
                    attributes[attribute.name] = _decoded(helper.get_attribute_value(attribute))
            nodes.append(Node(node.op_type, attributes))
            weights.extend(filter(None, node.input[1:4] if node.op_type in ("RNN", "GRU", "LSTM") else ()))

    for graph in (model.graph, *model.functions):
        walk(graph)
    stored = sum(math.prod(tensor.dims) for tensor in tensors if tensor.data_type in floats)
    return Graph(nodes, stored, len(set(weights) - {tensor.name for tensor in model.graph.initializer}))


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value
