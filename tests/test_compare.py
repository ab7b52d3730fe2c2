import pytest
import torch

from conformance.harness.results.outcome import Outcome
from conformance.harness.spec.compare import assert_conforms
from conformance.harness.spec.oracle import Truth
from conformance.harness.spec.trees import Flat

EXACT = torch.linspace(-1, 1, 10_000, dtype=torch.float64).view(1, 100, 100)
GOOD, EPS = EXACT.float(), torch.finfo(torch.float32).eps
TRUTH = Truth((EXACT, (EXACT, EXACT)), torch.float32, ["output", "h_n", "c_n"])


def with_element(value):
    changed = GOOD.clone()
    changed[0, 50, 7] += value
    return changed


def test_rounding_passes_nested_or_flat():
    assert assert_conforms((GOOD, (GOOD * (1 + 20 * EPS), GOOD)), TRUTH) is None
    assert assert_conforms(Flat([GOOD] * 3), TRUTH) is None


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
        assert_conforms(got, TRUTH)
    assert outcome.value.verdict == "wrong" and words in outcome.value.message


def test_a_nan_must_not_become_a_number():
    with pytest.raises(Outcome, match="NaN"):
        assert_conforms(GOOD, Truth(with_element(torch.nan).double(), torch.float32))


def test_integers_are_exact():
    with pytest.raises(Outcome, match="expected"):
        assert_conforms(torch.tensor([10**9]), Truth(torch.tensor([10**9 + 1]), torch.float32))
