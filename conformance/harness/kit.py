"""What a `test_<topic>.py` file needs, in one import."""

from conformance.harness.results.outcome import Outcome, attempt, require, skip
from conformance.harness.results.verdicts import Stage, Verdict
from conformance.harness.spec.case import Case, Need, Tier, cases, each_kind, rotating
from conformance.harness.spec.compare import assert_conforms
from conformance.harness.spec.config import CELL_KINDS, KINDS, Config
from conformance.harness.spec.kinks import away_from_kinks
from conformance.harness.spec.layers import Holder, make_cell, make_rnn, wrap
from conformance.harness.spec.oracle import Oracle, Truth
from conformance.harness.spec.packing import Pack, Unpack
from conformance.harness.spec.trees import copies, leaves
from conformance.harness.targets.checks import (
    check_backward,
    check_call,
    check_gradients,
    check_step,
    check_values,
    draw_cotangents,
    with_grad,
)

__all__ = [
    "CELL_KINDS", "KINDS", "Case", "Config", "Holder", "Need", "Oracle", "Outcome", "Pack", "Stage", "Tier", "Truth",
    "Unpack", "Verdict", "assert_conforms", "attempt", "away_from_kinks", "cases", "check_backward", "check_call",
    "check_gradients", "check_step", "check_values", "copies", "draw_cotangents", "each_kind", "leaves", "make_cell",
    "make_rnn", "require", "rotating", "skip", "with_grad", "wrap",
]  # fmt: skip
