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
        _name_the_cause(node)
        add, number = partial(add_node, node.graph, node), x.meta["val"].new_empty((), dtype=torch.int64, device="cpu")
        with node.graph.inserting_before(node):
            size = add(length, aten.sym_size.int, x, axis)
            held = add(number, aten.scalar_tensor.default, size, dtype=number.dtype, device=number.device)
            node.update_arg(0, add(x.meta["val"], aten.slice.Tensor, x, axis, 0, add(length, aten.item.default, held)))
    for graph in program.graph.find_nodes(op="get_attr"):  # an error in a branch or a block is told at its caller
        if _has_barrier(getattr(program.graph_module, graph.target)):
            for caller in graph.users:
                _name_the_cause(caller)


def _name_the_cause(node: Node) -> None:
    node.stack_trace = (node.stack_trace or "").removesuffix(_CAUSE) + _CAUSE


def _has_barrier(module: object) -> bool:
    if not isinstance(module, GraphModule):
        return False
    return any(map(_barrier_at, module.graph.nodes)) or any(map(_has_barrier, module.children()))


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
        if isinstance(child, GraphModule) and _has_barrier(child):
            setattr(module, name, remove_barriers(GraphModule(child, copy.deepcopy(child.graph))))
    if barriers := list(filter(None, map(_barrier_at, module.graph.nodes))):
        for barrier in barriers:
            barrier[0].replace_all_uses_with(barrier[0].all_input_nodes[0])
            for node in barrier:
                module.graph.erase_node(node)
        module.recompile()
    for node in module.graph.nodes:
        if node.stack_trace:
            node.stack_trace = node.stack_trace.removesuffix(_CAUSE)
    return module
