"""What stops stock PyTorch from unrolling an exported RNN of dynamic length.

Unrolling takes the example's length for the only one. AOTInductor then checks nothing, and reads that many steps of
any input. So the program gives its RNN `x[:torch.tensor(len(x)).item()]`. That is `x`, but a trace has no example for
such a length, and raises where it would unroll. While `loop` is on, the program's `module()` comes without the barrier.
"""

import copy
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from conformance.shims.kernels.graph_edits import add_node, dense_rnns

aten = torch.ops.aten
_BARRIER = (aten.slice.Tensor, aten.item.default, aten.scalar_tensor.default, aten.sym_size.int)
#: It joins the stack trace of the nodes, which torch prints below their errors.
_CAUSE = (
    "\nStock PyTorch would unroll this RNN, and so fix its dynamic length at the example's. Decompose or compile the "
    'program with the shim `loop` on, as inside `conformance.shims.applied("all")`.\n'
)


def add_barriers(program: ExportedProgram) -> None:
    for node in dense_rnns(program):
        x: Any = node.args[0]
        axis = int(bool(node.args[8]))
        if is_concrete_int(length := x.meta["val"].shape[axis]):
            continue
        node.meta["stack_trace"] = (node.meta.get("stack_trace") or "") + _CAUSE
        add, number = partial(add_node, node.graph, node), x.meta["val"].new_empty((), dtype=torch.int64, device="cpu")
        with node.graph.inserting_before(node):
            size = add(length, aten.sym_size.int, x, axis)
            held = add(number, aten.scalar_tensor.default, size, dtype=number.dtype, device=number.device)
            node.update_arg(0, add(x.meta["val"], aten.slice.Tensor, x, axis, 0, add(length, aten.item.default, held)))


def _barrier_at(node: Node) -> list[Node]:
    """Its nodes from last to first, if this is the last."""
    found: list[Any] = []
    at: Any = node
    for target in _BARRIER:
        if not isinstance(at, Node) or at.target != target or not (at.stack_trace or "").endswith(_CAUSE):
            return []
        found.append(at)
        at = at.args[-1]
    return found


def remove_barriers(module: GraphModule) -> GraphModule:
    """In place, but for the graphs of branches and blocks, which the program shares with its `module()`."""
    for name, child in list(module.named_children()):
        graphs = [each.graph for each in child.modules() if isinstance(each, GraphModule)]
        if isinstance(child, GraphModule) and any(_barrier_at(node) for graph in graphs for node in graph.nodes):
            setattr(module, name, remove_barriers(GraphModule(child, copy.deepcopy(child.graph))))
    if barriers := list(filter(None, map(_barrier_at, module.graph.nodes))):
        for barrier in barriers:
            for rnn in barrier[0].replace_all_uses_with(barrier[0].args[0]):  # type: ignore[arg-type]
                rnn.stack_trace = (rnn.stack_trace or "").removesuffix(_CAUSE)
            for node in barrier:
                module.graph.erase_node(node)
        module.recompile()
    return module
