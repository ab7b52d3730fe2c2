"""Which of the nodes that ONNX Runtime executed are the arithmetic of a file's RNNs."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .modules import is_a_step, on_indices, rnn_modules

# Operators that move, pick, make or convert values, or steer other nodes. Any other may be work.
_GLUE = re.compile(
    r"Cast(Like)?|Compress|Concat(FromSequence)?|Constant(OfShape)?|Dropout|Expand|Flatten|Gather\w*|Identity|If|Loop"
    r"|Memcpy\w+|Optional\w*|Pad|Range|Reorder(In|Out)put|Reshape|ReverseSequence|Scan|Scatter\w*|Sequence\w+|Shape"
    r"|Size|Slice|Split(ToSequence)?|Squeeze|Tile|Transpose|Unsqueeze|Where|(Deq|Q)uantizeLinear"
)
_NATIVE = re.compile(r"LSTM|GRU|RNN")
_IN_NO_RNN = re.compile(r"Conv|Pool|Normalization|Softmax|Attention")
# How optimizers name a node after the one that it replaces.
_RENAMED = re.compile(r"^fused |(/\w+(Fusion|Transformer)/?|_token_\d+)+$")


class Executed(NamedTuple):
    name: str
    op: str
    provider: str
    types: set[str]  # of its inputs and outputs


def read_profile(path: str) -> list[Executed]:
    """A profile has an event for each run of a kernel, in subgraphs too. A compiled partition is one kernel."""
    nodes = []
    for event in json.loads(Path(path).read_text(encoding="utf-8", errors="replace")):
        if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
            facts = event["args"]
            tensors = [*facts.get("input_type_shape", ()), *facts.get("output_type_shape", ())]
            types = {name for tensor in tensors for name in tensor}
            nodes.append(
                Executed(event["name"].removesuffix("_kernel_time"), facts["op_name"], facts["provider"], types)
            )
    return nodes


def rnn_arithmetic(model: Any) -> Callable[[Executed], bool]:
    """A test for the executed nodes of this model. Arithmetic counts, unless it is known to lie outside the RNNs."""
    nodes = [found for graph in (model.graph, *model.functions) for found in _walk(graph, None)]
    rnns = rnn_modules((module, node.op_type) for module, node in nodes)
    rnns |= {module for module, node in nodes if module is not None and _of_an_rnn_class(node)}
    # Beside a native node, arithmetic without a product or an activation only checks or masks.
    whole = {module for module, node in nodes if _NATIVE.search(node.op_type)}
    whole -= {module for module, node in nodes if is_a_step(node.op_type)}
    inside = [node for module, node in nodes if module not in whole and (not rnns or module is None or module in rnns)]
    outside = {node.name for _, node in nodes} - {node.name for node in inside}
    unrolled = any(not _GLUE.fullmatch(node.op_type) and not _NATIVE.search(node.op_type) for node in inside)

    def counts(node: Executed) -> bool:
        if _NATIVE.search(node.op):
            return True
        if not unrolled or _GLUE.fullmatch(node.op) or _IN_NO_RNN.search(node.op) or on_indices(node.types):
            return False
        return node.name not in outside and _RENAMED.sub("", node.name) not in outside

    return counts


def _walk(graph: Any, around: str | None) -> Iterator[tuple[str | None, Any]]:
    """Every node with its module. One in a subgraph that names none is of the module around it."""
    for node in graph.node:
        module = _module(node)
        module = around if module is None else module
        yield module, node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _walk(attribute.g, module)


def _module(node: Any) -> str | None:
    """The dynamo exporter lists a node's modules and then its own name. The legacy one names it /outer/inner/Op."""
    if scopes := _listed(node, "pkg.torch.onnx.name_scopes"):
        return "/".join(scopes[:-1])
    return node.name.rpartition("/")[0] if node.name.startswith("/") else None


def _of_an_rnn_class(node: Any) -> bool:
    return any(name.startswith("torch.nn.modules.rnn.") for name in _listed(node, "pkg.torch.onnx.class_hierarchy"))


def _listed(node: Any, key: str) -> list[str]:
    return next((ast.literal_eval(entry.value) for entry in node.metadata_props if entry.key == key), [])
