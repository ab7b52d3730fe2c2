"""Ready evidence of a fallback inside a vendor's own stack, where PyTorch's profiler sees nothing.

`repro` hands out a copy of this package. So it imports nothing else of the suite, and a runtime only when it uses it.
"""

from .delegate import Delegate, load_in_executorch, outside_the_delegate
from .provider import ExecutionProvider
from .sessions import load_in_onnx_runtime
from .watch import watching_sessions

__all__ = [
    "Delegate",
    "ExecutionProvider",
    "load_in_executorch",
    "load_in_onnx_runtime",
    "outside_the_delegate",
    "watching_sessions",
]
