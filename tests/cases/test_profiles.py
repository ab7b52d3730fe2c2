"""What each profile holds, and what its cases weigh."""

from fractions import Fraction
from itertools import chain

import pytest

from conformance.harness.cases.catalog import catalog
from conformance.harness.report.editions import CURRENT, PROGRAMS, profile_of
from conformance.harness.report.profiles import PLAIN, PROFILES, profile_scores, requirements_of
from tests.support.mutants import CAUGHT_BY
from tests.support.reports import result

# No model of ours is run in the first two. The graphs are about their form, and a loop in Python has one direction.
NO_SIZES = ("meta-kernels", "onnx-operators", "graphs")
ONE_DIRECTION = ("python-loops",)


@pytest.mark.parametrize("profile", [name for name in PROFILES if name not in NO_SIZES])
def test_a_profile_has_long_and_wide_bidirectional_cases_of_its_own(profile):
    configs = [catalog()[case].config for case in chain(*requirements_of(profile, CURRENT))]
    configs = [config for config in configs if config.bidirectional or profile in ONE_DIRECTION]
    assert any(config.length > 128 for config in configs) and any(config.input_size > 1024 for config in configs)


def test_a_bilstm_that_is_wrong_past_128_steps_loses_in_float32_inference():
    """test_mutants.py shows that this case catches it."""
    assert profile_of(CAUGHT_BY["long_bilstm_restarts"]) == PLAIN


def share_without_programs(edition):
    cases = chain(*requirements_of(PLAIN, edition))
    results = [result("", "wrong" if c.startswith(PROGRAMS) else "pass").model_copy(update={"case": c}) for c in cases]
    return profile_scores(results, edition)[PLAIN].share


def test_programs_weigh_by_their_number_only_from_edition_3():
    assert share_without_programs(2) == 1 - Fraction(1, len(requirements_of(PLAIN, 2)))
    assert Fraction(1, 2) < share_without_programs(3) < Fraction(3, 4)
