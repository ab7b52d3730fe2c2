"""What stops stock PyTorch from unrolling an exported RNN of dynamic length.

Unrolling takes the example's length for the only one. AOTInductor then checks nothing, and reads that many steps of
any input. So the program gives its RNN `x[:torch.tensor(len(x)).item()]`. That is `x`, but a trace has no example for
such a length, and raises where it would unroll. While `loop` is on, the program's `module()` comes without the barrier.
"""

from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from conformance.shims.kernels.graph_edits import add_node, dense_rnns

aten = torch.ops.aten
_BARRIER = (aten.slice.Tensor, aten.item.default, aten.scalar_tensor.default, aten.sym_size.int)
#: It joins the stack trace of the nodes, which torch prints below their errors.
_CAUSE = (
    "\nStock PyTorch would unroll this RNN, and so fix its dynamic length at the example's. Decompose or compile the "
    'program with the shim `loop` on, as inside `conformance.shims.applied("all")`.\n'
)


def add_barriers(program: ExportedProgram) -> None:
    """An RNN in a branch or a block gets its barrier outside it, since even an eager `cond` traces its branches."""
    for node in dense_rnns(program.graph_module):
        if node.graph is program.graph and free_symbols(_length(node)):
            _bar(node, node.all_input_nodes[0], _time_axis(node))
    for inner in program.graph.find_nodes(op="get_attr"):
        lengths = free_symbols([_length(node) for node in dense_rnns(getattr(program.graph_module, inner.target))])
        for caller in list(inner.users):
            for operand in caller.all_input_nodes:
                for axis, size in enumerate(getattr(operand.meta.get("val"), "shape", ())):
                    if free_symbols(size) & lengths:
                        operand = _bar(caller, operand, axis)


def _time_axis(rnn: Node) -> int:
    return 1 if rnn.args[8] else 0


def _length(rnn: Node) -> Any:
    return rnn.meta["val"][0].shape[_time_axis(rnn)]


def _bar(node: Node, x: Node, axis: int) -> Node:
    node.stack_trace = (node.stack_trace or "").removesuffix(_CAUSE) + _CAUSE
    add, value = partial(add_node, node.graph, node), x.meta["val"]
    number, length = value.new_empty((), dtype=torch.int64, device="cpu"), value.shape[axis]
    with node.graph.inserting_before(node):
        size = add(length, aten.sym_size.int, x, axis)
        held = add(number, aten.scalar_tensor.default, size, dtype=number.dtype, device=number.device)
        barred = add(value, aten.slice.Tensor, x, axis, 0, add(length, aten.item.default, held))
    node.replace_input_with(x, barred)
    return barred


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
    if barriers := list(filter(None, map(_barrier_at, module.graph.nodes))):
        for barrier in barriers:
            for user in barrier[0].replace_all_uses_with(barrier[0].all_input_nodes[0]):
                user.stack_trace = (user.stack_trace or "").removesuffix(_CAUSE)
            for node in barrier:
                module.graph.erase_node(node)
        module.recompile()
    return module
