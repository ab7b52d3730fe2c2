"""Fault: Inductor miscompiles the `scan` of a saved RNN: gradients are silently wrong, or it does not build.

Cause: a loop's body takes the numbers of the buffers that the backward graph may overwrite for those of its own
arguments. And the next kernel may reuse the record of a loop's mutation, as if that were a buffer. Without `fullgraph`,
the pass that turns a scan into a loop may not read that loop's own index.
Fix: a loop's body overwrites no argument, such a record is never reused, and that pass may read numbers.
Dynamo refuses a saved scan that is given sizes. With these faults mended it need not, so the body closes over them.
"""

import inspect
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from torch import Tensor
from torch._dynamo.variables import UserFunctionVariable
from torch._dynamo.variables.higher_order_ops import ScanHigherOrderVariable
from torch._guards import detect_fake_mode
from torch._higher_order_ops.scan import scan_op

from conformance.shims import Claim, Shim
from conformance.shims.mechanism.patching import attribute, together


def _turn(*given: Any, combine_fn: Any, sizes: Any, carried: int) -> Any:
    """Dynamo looks for the keyword `combine_fn`."""
    results = combine_fn(*given, *sizes)
    return list(results[:carried]), list(results[carried:])


def _scan_closed_over(body: Any, carried: Any, scanned: Any, others: Any) -> Any:
    tensors = [each for each in others if isinstance(each, Tensor)]
    turn = partial(_turn, combine_fn=body, sizes=others[len(tensors) :], carried=len(carried))
    last, rows = scan_op(turn, carried, scanned, tuple(tensors))
    return *last, *rows


def _taking_sizes(stock: Any) -> Any:
    def call(scan: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        kinds = [each.is_tensor() for each in getattr(args[3], "items", ())] if len(args) == 4 else []
        if kwargs or all(kinds) or kinds != sorted(kinds, reverse=True):
            return stock(scan, tx, args, kwargs)
        return UserFunctionVariable(_scan_closed_over).call_function(tx, args, {})  # type: ignore[arg-type]

    return call


def patch() -> AbstractContextManager[None]:
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen
    from torch._inductor.fx_passes import post_grad
    from torch._inductor.graph import SubgraphLowering
    from torch._inductor.ir import MutationOutput

    stock_reuse: Any = PythonWrapperCodegen.can_reuse
    stock_init = SubgraphLowering.__init__
    stock_pass = post_grad.decompose_scan_to_while_loop

    def decompose_scans(module: Any) -> Any:
        mode = detect_fake_mode()
        with attribute(mode, "allow_scalar_outputs", True) if mode else nullcontext():
            return stock_pass(module)

    def can_reuse(wrapper: Any, buffer: Any, *others: Any) -> bool:
        return not isinstance(getattr(buffer, "node", None), MutationOutput) and stock_reuse(wrapper, buffer, *others)

    def init(body: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(body, *args, **kwargs)
        body.bw_donated_idxs = None

    return together(
        attribute(ScanHigherOrderVariable, "call_function", _taking_sizes(ScanHigherOrderVariable.call_function)),
        attribute(PythonWrapperCodegen, "can_reuse", can_reuse),
        attribute(SubgraphLowering, "__init__", init),
        attribute(post_grad, "decompose_scan_to_while_loop", decompose_scans),
    )


def has_fault() -> bool:
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen
    from torch._inductor.graph import SubgraphLowering

    mended: dict[Any, str] = {
        SubgraphLowering.__init__: "bw_donated_idxs",
        PythonWrapperCodegen.can_reuse: "MutationOutput",
    }
    return any(word not in inspect.getsource(function) for function, word in mended.items())


shim = Shim(
    name="inductor-loops",
    fault="Inductor overwrites the arguments of a loop, and reuses its record as a buffer",
    patch=patch,
    claims=[
        Claim("rnn/loops/scan-gradients-{relu,gru}", "inductor"),
        Claim("rnn/usage/activated-inference-*", "aoti"),
    ],
    has_fault=has_fault,
)
