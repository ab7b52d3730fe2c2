import pytest
import torch

from conformance.harness.cases.check import check_result
from conformance.harness.cases.oracle import Expected
from conformance.harness.core.failure import Outcome
from conformance.harness.core.values import Flat

EXACT = torch.linspace(-1, 1, 10_000, dtype=torch.float64).view(1, 100, 100)
GOOD, EPS = EXACT.float(), torch.finfo(torch.float32).eps
TRUTH = Expected((EXACT, (EXACT, EXACT)), torch.float32, ["output", "h_n", "c_n"])


def with_element(value):
    changed = GOOD.clone()
    changed[0, 50, 7] += value
    return changed


def test_rounding_passes_nested_or_flat():
    assert check_result((GOOD, (GOOD * (1 + 20 * EPS), GOOD)), TRUTH) is None
    assert check_result(Flat([GOOD] * 3), TRUTH) is None


@pytest.mark.parametrize(
    ("got", "words"),
    [
        ((GOOD, GOOD, GOOD), "structure (tensor, tensor, tensor)"),
        (Flat([GOOD] * 2), "structure (tensor, tensor)"),
        ((GOOD, (GOOD, None)), "NoneType"),
        ((GOOD * 2, (GOOD[None], GOOD)), "h_n has shape (1, 1, 100, 100)"),
        ((GOOD, (GOOD, EXACT)), "c_n has dtype float64"),
        ((GOOD, (GOOD, GOOD.to("meta"))), "meta tensor"),
        ((GOOD, (GOOD * (1 + 40 * EPS), GOOD)), "h_n is off by 40"),
        ((with_element(200 * EPS), (GOOD, GOOD)), "has an element off by"),
        ((with_element(torch.nan), (GOOD, GOOD)), "first at [0, 50, 7]"),
        ((with_element(torch.inf), (GOOD, GOOD)), "NaN or infinity"),
    ],
)
def test_faults_are_named(got, words):
    with pytest.raises(Outcome) as outcome:
        check_result(got, TRUTH)
    assert outcome.value.verdict == "wrong" and words in str(outcome.value)


def test_a_nan_must_not_become_a_number():
    with pytest.raises(Outcome, match="NaN"):
        check_result(GOOD, Expected(with_element(torch.nan).double(), torch.float32))


def test_integers_are_exact():
    with pytest.raises(Outcome, match="expected"):
        check_result(torch.tensor([10**9]), Expected(torch.tensor([10**9 + 1]), torch.float32))
