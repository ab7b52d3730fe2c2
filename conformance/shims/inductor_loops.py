"""Fault: Inductor miscompiles the `scan` of a saved RNN: gradients are silently wrong, or it does not build.

Cause: a loop's body takes the numbers of the buffers that the backward graph may overwrite for those of its own
arguments. And the next kernel may reuse the record of a loop's mutation, as if that were a buffer. Without `fullgraph`,
the pass that turns a scan into a loop may not read that loop's own index.
Fix: a loop's body overwrites no argument, such a record is never reused, and that pass may read numbers.
"""

import inspect
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch._guards import detect_fake_mode

from conformance.shims import Claim, Shim
from conformance.shims.mechanism.patching import attribute, together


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
