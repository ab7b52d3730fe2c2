"""Finding any target from what the user typed."""

from functools import cache

from conformance.harness.core.adapter import Target
from conformance.harness.core.needs import Need
from conformance.harness.targets.adapters import find_adapter
from conformance.harness.targets.routes.builtin import BUILTIN, as_target
from conformance.harness.targets.routes.kernel import KernelTarget
from conformance.harness.targets.routes.onnx import OnnxTarget

_once_each = cache(as_target)  # so that two references to one adapter give one target


@cache
def resolve(reference: str) -> Target:
    """The target for a built-in name, an entry point's name, `file.py:attr` or `module:attr`."""
    target = BUILTIN.get(reference.lower()) or _once_each(find_adapter(reference, BUILTIN))
    if Need.ONNX_FILE in target.expresses and not isinstance(target, OnnxTarget):
        target.expresses &= ~Need.ONNX_FILE  # it has no way to take a file
    if Need.PYTHON in target.expresses and not isinstance(target, KernelTarget):
        target.expresses |= Need.ARITHMETIC  # whatever takes a whole model takes one without an RNN operator
    return target
