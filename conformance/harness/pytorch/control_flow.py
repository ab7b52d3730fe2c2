"""`scan`, `while_loop` and `cond` as the plain Python that they stand for.

Even in eager they compile their bodies, and nothing can then watch a body, or widen its dtypes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves, tree_map

Body = Callable[..., Any]
#: Whether one of them is running, so that a loop is not the model's own Python.
in_control_flow = ContextVar("in_control_flow", default=False)


def _scan(step: Body, carry: Any, xs: Sequence[Tensor], additional_inputs: Sequence[Any], **_: Any) -> Any:
    rows = []
    for row in zip(*(x.unbind() for x in xs), strict=True):
        carry, y = step(*tree_leaves(carry), *row, *additional_inputs)
        rows.append(y)
    return carry, tree_map(lambda *ys: None if ys[0] is None else torch.stack(ys), *rows)


def _while_loop(goes_on: Body, step: Body, carry: Any, additional_inputs: Sequence[Any], **_: Any) -> Any:
    while goes_on(*tree_leaves(carry), *additional_inputs):
        carry = step(*tree_leaves(carry), *additional_inputs)
    return carry


def _cond(condition: Any, if_true: Body, if_false: Body, operands: Sequence[Any], **_: Any) -> Any:
    return (if_true if condition else if_false)(*operands)


def _replacing(stock: Body, plain: Body) -> Body:
    def call(operator: Any, *arguments: Any, **options: Any) -> Any:
        token = in_control_flow.set(True)
        try:
            if any(isinstance(each, GraphModule) for each in arguments):  # the model is an exported program
                return stock(operator, *arguments, **options)
            return plain(*arguments, **options)
        finally:
            in_control_flow.reset(token)

    return call


@contextmanager
def plain_control_flow() -> Iterator[None]:
    """Nothing is compiled in this block."""
    in_python: dict[str, Any] = {"scan": _scan, "while_loop": _while_loop, "cond": _cond}
    with torch.compiler.set_stance("force_eager"), ExitStack() as stack:
        for name, plain in in_python.items():
            if operator := getattr(torch.ops.higher_order, name, None):
                kind = type(operator)
                stack.enter_context(mock.patch.object(kind, "__call__", _replacing(kind.__call__, plain)))
        yield
