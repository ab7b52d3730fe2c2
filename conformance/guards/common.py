"""What the guards suite shares."""

from conformance.harness.core.failure import require
from conformance.harness.targets.subject import Compiler

#: `torch.compile(model)` as a newcomer types it.
OUT_OF_THE_BOX = {"allow_rnn": False, "fullgraph": False}


def require_graphs(compiler: Compiler, most: int, after: str) -> None:
    __tracebackhide__ = True
    count = len(compiler.recorder.graphs)
    require(count > 0, "no graph was captured")
    require(count <= most, f"{count} graphs were compiled after {after}, expected at most {most}")
