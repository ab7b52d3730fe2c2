"""Fault: a forward hook that is added after compiling is silently ignored.

Cause: to keep its guards cheap, Dynamo by default does not check that a module's hook tables are still empty.
Fix: check them.
"""

from torch._dynamo import config

from conformance.shims import Claim, Shim
from conformance.shims.mechanism.patching import setting

shim = Shim(
    name="hooks",
    fault="hooks that are added after compiling are ignored",
    patch=lambda: setting(config, "skip_nnmodule_hook_guards", False),
    claims=[Claim("guards/hooks/added-*", ["compile", "inductor"])],
    has_fault=lambda: getattr(config, "skip_nnmodule_hook_guards", False),
)
