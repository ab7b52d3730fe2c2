"""A PackedSequence as the argument or result of an exported program."""

from collections import namedtuple
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.serialization import add_safe_globals
from torch.utils import _pytree as pytree

from conformance.shims.mechanism.patching import entry, together

_NAME = "torch.nn.utils.rnn.PackedSequence"
_stock = pytree.SUPPORTED_NODES[namedtuple]  # type: ignore[index]
# Like the operators, a saved one can be read as soon as this module is imported.
pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.setdefault(_NAME, PackedSequence)
add_safe_globals([PackedSequence])  # for its example inputs


def _unflatten(values: Iterable[Any], kind: Any) -> Any:
    """Export also builds one of each tensor's dynamic sizes, which its constructor would refuse."""
    values = list(values)
    if kind is PackedSequence and not isinstance(values[1], Tensor):
        return kind._make(values)
    return _stock.unflatten_fn(values, kind)


def patch() -> AbstractContextManager[None]:
    return together(
        entry(
            pytree.SUPPORTED_SERIALIZED_TYPES,
            PackedSequence,
            pytree._SerializeNodeDef(PackedSequence, _NAME, None, None),
        ),
        entry(pytree.SUPPORTED_NODES, namedtuple, _stock._replace(unflatten_fn=_unflatten)),
    )
