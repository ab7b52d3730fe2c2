"""What a `test_<topic>.py` file needs, in one import."""

from conformance.harness.cases.axes import KINDS
from conformance.harness.cases.case import Case, cases, each_kind, rotating
from conformance.harness.cases.check import check_result
from conformance.harness.cases.config import CELL_KINDS, Config
from conformance.harness.cases.cover import as_programs
from conformance.harness.cases.layers import Holder, make_cell, make_rnn, wrap
from conformance.harness.cases.oracle import Expected, Oracle
from conformance.harness.cases.packing import Pack, Unpack
from conformance.harness.cases.relu_margin import away_from_kinks
from conformance.harness.core.failure import Outcome, attempt, require, skip
from conformance.harness.core.needs import Need, Tier
from conformance.harness.core.values import leaves
from conformance.harness.core.verdicts import Stage, Verdict
from conformance.harness.pytorch.tensors import copies
from conformance.harness.targets.checks import (
    check_backward,
    check_call,
    check_gradients,
    check_step,
    check_values,
    draw_cotangents,
    with_grad,
)
from conformance.harness.targets.programs import play

__all__ = [
    "CELL_KINDS",
    "KINDS",
    "Case",
    "Config",
    "Expected",
    "Holder",
    "Need",
    "Oracle",
    "Outcome",
    "Pack",
    "Stage",
    "Tier",
    "Unpack",
    "Verdict",
    "as_programs",
    "attempt",
    "away_from_kinks",
    "cases",
    "check_backward",
    "check_call",
    "check_gradients",
    "check_result",
    "check_step",
    "check_values",
    "copies",
    "draw_cotangents",
    "each_kind",
    "leaves",
    "make_cell",
    "make_rnn",
    "play",
    "require",
    "rotating",
    "skip",
    "with_grad",
    "wrap",
]  # fmt: skip
