"""The shim of the docs of commit 42ccc39."""

from torch._dynamo import config

from conformance.shims import Claim, Shim

shim = Shim(
    name="late-hooks",
    fault="hooks that are added after compiling are ignored",
    patch=lambda: config.patch(skip_nnmodule_hook_guards=False),
    claims=[Claim(cases="guards/hooks/added-*", targets="compile")],
    needs=[],
    has_fault=lambda: config.skip_nnmodule_hook_guards,
)
