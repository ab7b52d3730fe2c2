"""An exported stack of layers with dropout, as one RNN operator a layer with `aten.dropout` between them."""

import operator
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from conformance.shims.kernels.graph_edits import add_node, dense_rnns

aten = torch.ops.aten


def expose_dropout(program: ExportedProgram) -> None:
    """No decomposition can then lose it."""
    for node in dense_rnns(program.graph_module):
        layers, rate, train = node.args[4:7]
        if train and rate and layers != 1:
            with node.graph.inserting_before(node):
                results = _layer_by_layer(node)
            for user in list(node.users):
                name, result = user.name, results[user.args[1]]  # type: ignore[index]
                user.replace_all_uses_with(result)
                node.graph.erase_node(user)
                result.name = name  # by which the program's signatures know it
            node.graph.erase_node(node)


def _layer_by_layer(node: Node) -> list[Node]:
    """The output and the final states. Time comes first between the layers, so a seed gives eager's masks."""
    arguments: Any = node.args
    x, hx, params, has_biases, layers, rate, _, bidirectional, batch_first = arguments
    add, (output, *states) = partial(add_node, node.graph, node), node.meta["val"]
    directions, each = 1 + bidirectional, len(params) // layers

    def view(target: Any, source: Node, *options: int) -> Node:
        return add(target(source.meta["val"], *options), target, source, *options)

    if batch_first:
        x, output = view(aten.transpose.int, x, 0, 1), output.transpose(0, 1)
    finals = []
    for depth in range(layers):
        if depth:
            x = add(torch.empty_like(output), aten.dropout.default, x, rate, True)
        rows = 0, depth * directions, (depth + 1) * directions
        own = (
            view(aten.slice.Tensor, hx, *rows) if len(states) == 1 else [view(aten.slice.Tensor, h, *rows) for h in hx]
        )
        values = tuple(torch.empty_like(value) for value in (output, *(state[:directions] for state in states)))
        weights = params[depth * each : (depth + 1) * each]
        layer = add(values, node.target, x, own, weights, has_biases, 1, 0.0, True, bidirectional, False)
        x, *final = (add(value, operator.getitem, layer, place) for place, value in enumerate(values))
        finals.append(final)
    joined = [add(state, aten.cat.default, list(parts)) for state, *parts in zip(states, *finals, strict=True)]
    return [view(aten.transpose.int, x, 0, 1) if batch_first else x, *joined]
