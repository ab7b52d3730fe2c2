"""Which needs a target really meets. An adapter may have been written before some of them had a name."""

from conformance.harness.spec.case import Case, Need
from conformance.harness.spec.config import Config
from conformance.harness.spec.grammar import AXES
from conformance.harness.targets.base import Target
from conformance.harness.targets.onnx import OnnxTarget


def expressed_by(target: Target) -> Need:
    """A live module takes any branch. And only an ONNX target can load a file, even if another claims everything."""
    needs = target.expresses | Need.BRANCHES if Need.LIVE in target.expresses else target.expresses
    return needs if isinstance(target, OnnxTarget) else needs & ~Need.ONNX_FILE


def supported_by(target: Target) -> tuple[Need, list[str]]:
    """Where a search draws from: those needs, and the dtypes, that it has not declared unsupported."""
    cases = {name: Case(config=Config("gru", precision=name)) for name in AXES["dtype"]}
    dtypes = [name for name, case in cases.items() if not target.unsupported(case)] or list(cases)
    needs = [need for need in expressed_by(target) if not target.unsupported(cases[dtypes[0]].but(needs=need))]
    return Need(sum(need.value for need in needs)) | Need.PYTHON, dtypes
