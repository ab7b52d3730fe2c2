"""Which needs a target really meets. An adapter may have been written before some of them had a name."""

from typing import TypedDict

from conformance.harness.cases.case import Case, Need, Tier
from conformance.harness.cases.config import Config
from conformance.harness.cases.grammar import AXES
from conformance.harness.targets.routes.base import Target
from conformance.harness.targets.routes.onnx import OnnxTarget

# An unrolled step costs a tracer a twentieth of a second, and the C++ compiler about a whole one.
_MOST_STEPS = {Tier.ALL: 1200, Tier.MAIN: 150, Tier.VARIANT: 150, Tier.NATIVE: 18}


class Scope(TypedDict):
    """Where a search draws from, as the arguments of `recipes`."""

    route: Need
    dtype: list[str]
    most_steps: int


def expressed_by(target: Target) -> Need:
    """A live module takes any branch. And only an ONNX target can load a file, even if another claims everything."""
    needs = target.expresses | Need.BRANCHES if Need.LIVE in target.expresses else target.expresses
    return needs if isinstance(target, OnnxTarget) else needs & ~Need.ONNX_FILE


def scope_of(target: Target) -> Scope:
    """All that it can express and has not declared unsupported."""
    cases = {name: Case(config=Config("gru", precision=name)) for name in AXES["dtype"]}
    dtypes = [name for name, case in cases.items() if not target.unsupported(case)] or list(cases)
    needs = [need for need in expressed_by(target) if not target.unsupported(cases[dtypes[0]].but(needs=need))]
    route = Need(sum(need.value for need in needs)) | Need.PYTHON
    return Scope(route=route, dtype=dtypes, most_steps=_MOST_STEPS[target.tier])
