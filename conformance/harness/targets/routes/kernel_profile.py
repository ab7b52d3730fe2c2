"""A first look at the profile of a kernel's call. Making a tree of all its events takes longer than the call did."""

from bisect import bisect
from typing import Any

from conformance.harness.targets.routes.graphs import is_rnn_operator


def may_show_work(profile: Any, kernel: str) -> bool:
    """Whether PyTorch ran an RNN operator anywhere, or any operator during an event with the name `kernel`."""
    events = [(event.name(), event) for event in profile.profiler.kineto_results.events()]
    if any(is_rnn_operator(name.partition("::")[2]) for name in {name for name, _ in events}):
        return True
    edges = sorted(edge for name, event in events if name == kernel for edge in (event.start_ns(), event.end_ns()))
    return any(bisect(edges, event.start_ns()) % 2 for name, event in events if name != kernel)
