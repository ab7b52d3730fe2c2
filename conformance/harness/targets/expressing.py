"""Which needs a target really meets. An adapter may have been written before some of them had a name."""

from conformance.harness.spec.case import Need
from conformance.harness.targets.base import Target
from conformance.harness.targets.onnx import OnnxTarget


def expressed_by(target: Target) -> Need:
    """A live module takes any branch. And only an ONNX target can load a file, even if another claims everything."""
    needs = target.expresses | Need.BRANCHES if Need.LIVE in target.expresses else target.expresses
    return needs if isinstance(target, OnnxTarget) else needs & ~Need.ONNX_FILE
