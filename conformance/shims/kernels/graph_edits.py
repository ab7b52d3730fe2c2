"""Changing what `torch.export` has recorded, for work that stock PyTorch will do on it once the shims are off."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.export import ExportedProgram, _trace
from torch.fx import Graph, GraphModule, Node

from conformance.shims.mechanism.patching import attribute

DENSE_RNNS = [getattr(torch.ops.aten, name).input for name in ("rnn_tanh", "rnn_relu", "gru", "lstm")]
_ORIGIN = ("nn_module_stack", "stack_trace", "torch_fn", "source_fn_stack", "custom")


def after_export(edit: Callable[[ExportedProgram], None]) -> AbstractContextManager[None]:
    """Edit each new program that has a dense RNN. Not the ONNX exporter's own, which it takes further at once."""
    stock = _trace._export

    def export(*arguments: Any, **options: Any) -> ExportedProgram:
        program = stock(*arguments, **options)
        if not torch.onnx.is_in_onnx_export() and any(dense_rnns(program.graph_module)):
            edit(program)
            for module in _graph_modules(program.graph_module):
                module.recompile()
        return program

    return attribute(_trace, "_export", export)


def _graph_modules(root: object) -> list[GraphModule]:
    modules = root.modules() if isinstance(root, GraphModule) else ()
    return [module for module in modules if isinstance(module, GraphModule)]


def dense_rnns(root: object) -> Iterator[Node]:
    """Of a graph module, with those in its branches, loops and blocks."""
    for module in _graph_modules(root):
        yield from [node for node in module.graph.nodes if node.target in DENSE_RNNS]


def add_node(graph: Graph, origin: Node, value: Any, target: Any, *arguments: Any, **options: Any) -> Node:
    """A call at the graph's point of insertion, which gives the fake `value` and counts as part of `origin`."""
    node = graph.call_function(target, arguments, options)
    node.meta.update({key: origin.meta[key] for key in _ORIGIN if key in origin.meta}, val=value)
    return node
