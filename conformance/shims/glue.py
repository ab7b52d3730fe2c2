"""Fault: once an RNN is one loop, nearly all of its compile time goes to the few small operators around that.

Cause: zero states, sums of biases and stacks of final states take microseconds as ATen calls. Inductor makes kernels of
them, and each costs the C++ compiler a second.
Fix: leave them to ATen. This changes no verdict, so the shim claims no case.
"""

import operator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.fx import Graph, Node

from conformance.shims import Shim
from conformance.shims.mechanism.patching import attribute

aten = torch.ops.aten
_GLUE = {aten.add.Tensor, aten.cat.default, aten.full.default, aten.select_scatter.default, aten.sum.dim_IntList}
_GLUE |= {aten.clone.default, aten.neg.default, aten.sub.Tensor}
_LOOPS = ("rnn_conformance.rnn_layer", "rnn_conformance.onednn_lstm")
_RNNS = ("RNN", "GRU", "LSTM", "rnn_tanh", "rnn_relu", "gru", "lstm")


def _source(node: Node) -> str | None:
    """The module or function that Dynamo saw. Autograd's own sums have none."""
    stack = node.meta.get("source_fn_stack") or node.meta.get("fwd_source_fn_stack")
    return getattr(stack[-1][1], "__name__", "") if stack else None


def leave_glue_to_aten(graph: Graph) -> None:
    """Glue is what an RNN's decomposition made, and the constants and sums of gradients that feed a loop."""
    feeding = {node for node in graph.nodes if str(node.target).startswith(_LOOPS)}
    for node in reversed(graph.nodes) if feeding else ():
        feeds = not feeding.isdisjoint(node.users)
        if node.target not in _GLUE:
            if feeds and (node.target is operator.getitem or getattr(node.target, "is_view", False)):
                feeding.add(node)
        elif _source(node) in _RNNS or (feeds and (_source(node) is None or node.target is aten.full.default)):
            feeding.add(node)
            if node.meta["val"].device.type == "cpu":
                node.meta["should_fallback"] = True


def patch() -> AbstractContextManager[None]:
    from torch._inductor.graph import GraphLowering

    stock = GraphLowering.run

    def run(lowering: Any, *inputs: Any) -> Any:
        leave_glue_to_aten(lowering.module.graph)
        return stock(lowering, *inputs)

    return attribute(GraphLowering, "run", run)


shim = Shim(name="glue", fault="Inductor compiles C++ for the small operators around a loop", patch=patch, claims=[])
