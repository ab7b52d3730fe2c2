"""Every faulty target is caught, and the honest one is not."""

import pytest

from conformance.harness.cases.catalog import catalog
from conformance.harness.runner.planning.selection import choose_targets, select_jobs
from conformance.harness.runner.planning.settings import Settings
from tests.support.mutants import CAUGHT_BY, MUTANTS


def cases_of(reference, level, glob="*"):
    settings = Settings.parse(target=[reference], level=level, case=[glob])
    return [job.case for job in select_jobs(settings, choose_targets(settings))]


def test_there_are_enough_mutants():
    assert len(MUTANTS) >= 40


@pytest.mark.parametrize("name", MUTANTS)
def test_the_mutant_gets_wrong(judge, name):
    """Smoke is part of standard, so a structural fault is held to the smoke level alone."""
    mutant, reference = MUTANTS[name], MUTANTS[name].reference
    aimed = cases_of(reference, "standard", CAUGHT_BY.get(name, mutant.caught_by))
    assert all(catalog()[case].scored for case in aimed) or name not in CAUGHT_BY
    cases = sorted(cases_of(reference, "smoke"), key=lambda case: case not in aimed) if mutant.structural else aimed
    assert any(judge(case, reference).verdict == "wrong" for case in cases)


@pytest.mark.parametrize("level", ["smoke", pytest.param("standard", marks=pytest.mark.long)])
def test_the_honest_control_passes(judge, level):
    reference = "tests.support.mutants:honest"
    cases = cases_of(reference, level)
    programs = [case for case in cases if case.startswith("rnn/programs/")]
    left_out = set(programs) - set(programs[::10])  # `benchmarks.margins` runs them all
    results = [judge(case, reference) for case in cases if case not in left_out]
    assert not [(result.case, result.message) for result in results if result.verdict not in ("pass", "skipped")]
