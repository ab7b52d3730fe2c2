"""The core matrix: every type, direction, layer count and dtype."""

from conformance.harness.cases.config import core_matrix
from conformance.kit import Case, Tier, cases, check_values

# Every pair of values of any two axes is in one of these. They are what the slow targets get at the standard level.
PAIRWISE = """
    tanh-uni-l3-f64 tanh-uni-l1-f32 tanh-uni-l1-f16 tanh-bi-l2-bf16
    relu-uni-l2-f64 relu-uni-l1-f32 relu-bi-l1-f16 relu-uni-l3-bf16
    gru-uni-l2-f64 gru-bi-l1-f32 gru-uni-l1-f16 gru-uni-l3-bf16
    lstm-uni-l1-f64 lstm-bi-l3-f32 lstm-uni-l2-f16 lstm-bi-l2-bf16
    lstmp-bi-l1-f64 lstmp-uni-l2-f32 lstmp-uni-l3-f16 lstmp-uni-l1-bf16
""".split()  # noqa: SIM905
SMOKE = """
    tanh-bi-l2-f32 relu-bi-l2-f32 gru-bi-l2-f32 lstm-bi-l3-f32 lstmp-uni-l2-f32
    gru-uni-l1-f16 lstm-uni-l1-f64 lstmp-uni-l1-bf16 gru-bi-l1-f32
""".split()  # noqa: SIM905


@cases(
    Case(c.label, c, smoke=c.label in SMOKE, reach=Tier.NATIVE if c.label in PAIRWISE else Tier.MAIN)
    for c in core_matrix()
)
def test_values(case, target):
    """Outputs and final states follow the documented recurrence."""
    check_values(target, case.model(), case.inputs(), case.inputs())
