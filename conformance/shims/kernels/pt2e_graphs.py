"""Rewriting an exported module's RNNs, so that each product of a weight is an `aten.linear` that a quantizer knows.

torchao quantizes the body of a `scan` as a model of its own, and stores a weight in 8 bits only if that model owns it.
So the weights move into the body before it is prepared, and out again afterwards, since no tracer takes such a body.
"""

import itertools
import operator
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._guards import detect_fake_mode
from torch._higher_order_ops.scan import scan_op
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from conformance.shims.kernels.product_steps import Pass, Steps

aten = torch.ops.aten
_KINDS = {"rnn_tanh": "tanh", "rnn_relu": "relu", "gru": "gru", "lstm": "lstm"}
_FROM_RNN = re.compile(r"(\.(rnn_tanh|rnn_relu|gru|lstm)(_cell|\.input)?|^torch\.nn\.modules\.rnn\.\w+)$")
_PRODUCTS = (aten.matmul.default, aten.mm.default, aten.addmm.default)


def _matrices(w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None) -> Pass:
    return [[weight] if bias is None else [weight, bias] for weight, bias in ((w_ih, b_ih), (w_hh, b_hh))]


def _dense(steps: Steps, x: Tensor, hx: Any, params: Sequence[Tensor], *options: Any) -> list[Tensor]:
    has_biases, layers, dropout, train, bidirectional, batch_first = options
    each, plain = len(params) // (layers * (1 + bidirectional)), 4 if has_biases else 2
    groups = [params[start : start + each] for start in range(0, len(params), each)]
    passes = [[*_matrices(*group[:plain]), *([projection] for projection in group[plain:])] for group in groups]
    return steps.stack(x, tree_leaves(hx), passes, dropout if train else 0.0, bidirectional, batch_first)


def _cell(steps: Steps, x: Tensor, hx: Any, *weights: Tensor) -> list[Tensor]:
    return steps.cell(x, tree_leaves(hx), _matrices(*weights))


_LOWERINGS: dict[Any, Callable[..., list[Tensor]]] = {
    target: partial(lowering, Steps(kind, nn.functional.linear))
    for name, kind in _KINDS.items()
    for target, lowering in ((getattr(aten, name).input, _dense), (getattr(aten, f"{name}_cell").default, _cell))
}


def expose_products(model: GraphModule, quantizer: Any) -> None:
    """An RNN stays as it is if the quantizer takes it whole, or would leave a linear layer in its place alone."""
    for node in list(model.graph.nodes):
        if node.target in _LOWERINGS and _takes(quantizer, model, node) is False and _takes_linear(quantizer, node):
            _lower(model, node)
    for node in filter(_is_from_rnn, list(model.graph.nodes)):
        if node.target is scan_op and _takes_linear(quantizer, node):
            _move_weights_in(model, node)
        elif node.target in _PRODUCTS and (weight := _transposed(node.args[-1])) and _takes_linear(quantizer, node):
            _as_linear(node, weight)
        elif node.target is aten.linear.default:
            _mark_as_linear(node)
    model.recompile()


def _is_from_rnn(node: Node) -> bool:
    """By the function that it was traced from, or by its innermost module."""
    sources = [node.meta.get("torch_fn"), *list(node.meta.get("nn_module_stack", {}).values())[-1:]]
    return any(_FROM_RNN.search(str(source[1])) for source in sources if source)


def _inherit(node: Node, origin: Node) -> None:
    """A quantizer's settings for a module go by this."""
    node.meta.pop("source_fn_stack", None)
    node.meta.update({key: origin.meta[key] for key in ("nn_module_stack", "torch_fn") if key in origin.meta})


def _mark_as_linear(node: Node) -> None:
    """Some quantizers go by the function that a node came from, and not by its operator."""
    node.meta["source_fn_stack"] = [(node.name, nn.functional.linear)]


def _takes(quantizer: Any, root: nn.Module, node: Node) -> bool | None:
    """Whether it would quantize this node. It is asked on a graph of that node alone, and may not know."""
    graph = Graph()
    given = {each: graph.placeholder(each.name) for each in node.all_input_nodes if each.op != "get_attr"}
    given |= {each: graph.node_copy(each) for each in node.all_input_nodes if each.op == "get_attr"}
    for original, copy in given.items():
        copy.meta["val"] = original.meta.get("val")
    graph.output(asked := graph.node_copy(node, given.__getitem__))
    try:
        quantizer.annotate(GraphModule(root, graph))
    except Exception:  # one that was written for a particular model
        return None
    annotation = asked.meta.get("quantization_annotation")
    return annotation is not None and any([*annotation.input_qspec_map.values(), annotation.output_qspec])


def _takes_linear(quantizer: Any, origin: Node) -> bool | None:
    layer = nn.Module()
    layer.weight = nn.Parameter(torch.ones(2, 2))
    graph = Graph()
    linear = graph.call_function(aten.linear.default, (graph.placeholder("x"), graph.get_attr("weight")))
    for node in graph.nodes:
        node.meta["val"] = tree_leaves(origin.meta["val"])[0].new_empty(2, 2)
    _inherit(linear, origin)
    _mark_as_linear(linear)
    return _takes(quantizer, layer, linear)


def _lower(model: GraphModule, rnn: Node) -> None:
    inputs = rnn.all_input_nodes
    values = [node.meta["val"] for node in inputs]

    def steps(*tensors: Tensor) -> list[Tensor]:
        return _LOWERINGS[rnn.target](*map_arg(rnn.args, dict(zip(inputs, tensors, strict=True)).__getitem__))

    with detect_fake_mode(values), torch.no_grad():  # type: ignore[union-attr]
        traced = make_fx(steps, pre_dispatch=True)(*values)
    for node in traced.graph.find_nodes(op="get_attr"):
        name = _free_name(model, node.target)
        model.add_module(name, traced.get_submodule(node.target))
        node.target = name
    for node in traced.graph.nodes:
        _inherit(node, rnn)
    with model.graph.inserting_before(rnn):
        placed = dict(zip(traced.graph.find_nodes(op="placeholder"), inputs, strict=True))
        results: Any = model.graph.graph_copy(traced.graph, placed)
    if isinstance(rnn.meta["val"], Tensor):
        rnn.replace_all_uses_with(results[0])
    for user in list(rnn.users):
        user.replace_all_uses_with(results[user.args[1]])
        model.graph.erase_node(user)
    model.graph.erase_node(rnn)


def _free_name(module: nn.Module, stem: str) -> str:
    return next(name for number in itertools.count() if not hasattr(module, name := f"{stem}_{number}"))


def _transposed(node: Any) -> Node | None:
    """The weight of which this is the transposition, or a copy of that."""
    if node.target is aten.clone.default:
        return _transposed(node.args[0])
    swaps = node.target is aten.t.default or (node.target is aten.permute.default and list(node.args[1]) == [1, 0])
    return node.args[0] if swaps and node.args[0].op == "get_attr" else None


def _as_linear(product: Node, weight: Node) -> None:
    """`x @ weight.T`, or `addmm` of that."""
    *addend, x, transposed = product.all_input_nodes
    graph = product.graph
    with graph.inserting_before(product):
        made = [graph.call_function(aten.linear.default, (x, weight))]
        made += [graph.call_function(aten.add.Tensor, (made[0], each)) for each in addend]
    for node in made:
        node.meta["val"] = product.meta["val"]
        _inherit(node, product)
    _mark_as_linear(made[0])
    product.replace_all_uses_with(made[-1])
    graph.erase_node(product)
    _erase_if_idle(transposed)


def _erase_if_idle(node: Node) -> None:
    """A weight, or its transposition, that nothing but an assertion reads. It would keep the weight in float."""

    def is_idle(each: Node) -> bool:
        return all(user.target in idle and is_idle(user) for user in each.users)

    def erase(each: Node) -> None:
        for user in list(each.users):
            erase(user)
        each.graph.erase_node(each)

    idle = (aten.copy.default, aten._assert_tensor_metadata.default)
    if node.op != "placeholder" and is_idle(node):
        sources = node.all_input_nodes
        erase(node)
        for source in sources:
            _erase_if_idle(source)


def _move_weights_in(model: GraphModule, scan: Node) -> None:
    arguments: Any = scan.args
    body, operands = model.get_submodule(arguments[0].target), list(arguments[3])
    graph: Any = body.graph
    for node in graph.nodes:
        _inherit(node, scan)
    given = graph.find_nodes(op="placeholder")[len(arguments[1]) + len(arguments[2]) :]
    moved = []
    for operand, inner in zip(arguments[3], given, strict=True):
        if not isinstance(operand, Node):
            continue
        transposed = _transposed(operand)
        targets, place = (_PRODUCTS, -1) if transposed else ([aten.linear.default], 1)
        weight: Any = transposed or operand
        users = list(inner.users)
        if weight.op != "get_attr" or not all(user.target in targets and user.args[place] is inner for user in users):
            continue
        setattr(body, name := _free_name(body, "weight"), operator.attrgetter(weight.target)(model))
        with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
            own = graph.get_attr(name)
        own.meta["val"] = weight.meta["val"]
        for user in users:
            if transposed:
                _as_linear(user, own)
            else:
                user.replace_input_with(inner, own)
                _mark_as_linear(user)
        graph.erase_node(inner)
        operands.remove(operand)
        moved.append(operand)
    scan.update_arg(3, tuple(operands))
    for operand in moved:
        _erase_if_idle(operand)
    body.recompile()  # type: ignore[operator]


def move_weights_out(model: GraphModule) -> None:
    """Of bodies that have been converted: their weights and scales become the model's, and operands of the scan."""
    for scan in filter(_is_from_rnn, model.graph.find_nodes(op="call_function", target=scan_op)):
        body: Any = model.get_submodule(scan.args[0].target)
        held = body.graph.find_nodes(op="get_attr")
        for node in held:
            model.register_buffer(name := _free_name(model, "_scanned"), getattr(body, node.target).detach())
            with model.graph.inserting_before(scan):
                scan.update_arg(3, (*scan.args[3], model.graph.get_attr(name)))
            with body.graph.inserting_after(body.graph.find_nodes(op="placeholder")[-1]):
                node.replace_all_uses_with(body.graph.placeholder(name), propagate_meta=True)
            body.graph.erase_node(node)
        for name in {node.target for node in held}:
            delattr(body, name)
        body.recompile()
    model.recompile()
