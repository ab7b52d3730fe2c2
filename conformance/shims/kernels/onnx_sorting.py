"""Leaving out the sort that packing does, since ONNX's RNN nodes take lengths in any order."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.fx import Graph, Node

from conformance.shims.kernels import packed_ops

aten = torch.ops.aten
_PACK, _PAD, _LENGTHS = (each._opoverload for each in (packed_ops.pack, packed_ops.pad, packed_ops.lengths_of))
_RNNS = [getattr(aten, name).data for name in ("rnn_tanh", "rnn_relu", "gru", "lstm")]


class _OrderMatters(Exception):
    pass


def _demand(condition: object) -> None:
    if not condition:
        raise _OrderMatters


def _results(node: Any, *places: int) -> list[Any]:
    return [user for user in node.users if user.target is operator.getitem and user.args[1] in places]


def _readers(node: Any) -> list[Any]:
    """Those that read its values."""
    return [user for user in node.users if user.target is not aten.sym_size.int]


def _swaps_first_axes(node: Any) -> bool:
    return node.target is aten.transpose.int and sorted(node.args[1:]) == [0, 1]


def _inverts(node: Any, order: Node) -> bool:
    if node.target is not aten.scatter.src or node.args[2] is not order:
        return False
    return node.args[3].target is aten.arange.start and node.args[3].args[0] == 0


def _sorted_by(node: Any, axis: int, order: Node, family: list[Node]) -> list[Node]:
    """The node that sorts this argument of the family's."""
    _demand(set(_readers(node)) <= set(family))
    if _swaps_first_axes(node):
        return _sorted_by(node.args[0], 1 - axis, order, [node])
    _demand(node.target is aten.index_select.default and node.args[1:] == (axis, order))
    sizes = [each.meta["val"].shape[axis] for each in (node, node.args[0])]
    _demand(not all(isinstance(size, int) for size in sizes) or sizes[0] == sizes[1])
    return [node]


def _restored(node: Any, axis: int, order: Node) -> Iterator[Node]:
    """The nodes that put a result back in the caller's order."""
    for user in _readers(node):
        if user.target is aten.clone.default or _swaps_first_axes(user):
            yield from _restored(user, 1 - axis if _swaps_first_axes(user) else axis, order)
            continue
        if user.target is aten.index.Tensor:
            _demand(axis == 0 and len(user.args[1]) == 1 and _inverts(user.args[1][0], order))
        else:
            _demand(user.target is aten.index_select.default and user.args[1] == axis and _inverts(user.args[2], order))
        yield user


def _permutations(pack: Any) -> list[Node]:
    """All that sort the batch and restore its order, if nothing between them can tell that order."""
    x, lengths = pack.args
    _demand(lengths.target is operator.getitem and (sort := lengths.args[0]).target is aten.sort.default)
    _demand(lengths.args[1] == 0 and sort.args[2:] == (True,) and _results(sort, 1) and _results(pack, 1))
    order, batch_sizes = _results(sort, 1)[0], _results(pack, 1)[0]
    family = [user for user in batch_sizes.users if user.target in (*_RNNS, _PAD)]
    data = [rows for node in (pack, *family) if node.target is not _PAD for rows in _results(node, 0)]
    _demand(all(set(_readers(rows)) <= set(family) for rows in data) and all(node.args[0] in data for node in family))
    found = _sorted_by(x, 1, order, [pack])
    for node in batch_sizes.users:
        if node.target in (_PAD, _LENGTHS):
            found += _restored(node, 1 if node.target is _PAD else 0, order)
        elif node.target in _RNNS:
            for state in node.args[2] if node.target is aten.lstm.data else [node.args[2]]:
                found += [] if state.target is aten.zeros.default else _sorted_by(state, 1, order, family)
            for final in _results(node, 1, 2):
                found += _restored(final, 1, order)
    return found


@contextmanager
def unsorted(graph: Graph) -> Iterator[None]:
    """For the translation alone: PyTorch could not run the edited graph."""
    edits: dict[Node, tuple[Any, Any]] = {}
    for pack in [node for node in graph.nodes if node.target is _PACK]:
        try:
            edits |= {node: (aten.clone.default, node.args[:1]) for node in _permutations(pack)}
        except _OrderMatters:
            continue
        x, lengths = pack.args
        edits[pack] = _PACK, (x, lengths.args[0].args[0], True)
    before = {node: (node.target, node.args) for node in edits}
    try:
        for node, edit in edits.items():
            node.target, node.args = edit
        yield
    finally:
        for node, call in before.items():
            node.target, node.args = call
