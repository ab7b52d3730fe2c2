"""Reference fixes for PyTorch's faults. Each file here is one fix, and holds it as `shim`.

with shims.applied("all"):
    torch.compile(model, fullgraph=True)(x)
"""

from conformance.shims.mechanism.registry import available, resolve
from conformance.shims.mechanism.shim import Claim, Shim
from conformance.shims.mechanism.stack import active, applied, install, suspended

__all__ = ["Claim", "Shim", "active", "applied", "available", "install", "resolve", "suspended"]
