"""Everything that it takes to keep an RNN one loop, under one name. Each part is a shim of its own."""

from contextlib import nullcontext

from conformance.shims import Shim, autocast, glue, inductor_loops, loop

_PARTS = [part.shim for part in (loop, autocast, inductor_loops, glue)]

shim = Shim(
    name="rolled",
    fault=loop.shim.fault,
    patch=nullcontext,
    claims=[claim for part in _PARTS for claim in part.claims],
    needs=[part.name for part in _PARTS],
    has_fault=loop.shim.has_fault,
    bundle=True,
)
