"""The search for the fewest shims, on verdicts that a rule gives."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.harness.core.verdicts import Verdict
from conformance.harness.runner.planning.survey import ShimFacts
from conformance.harness.workflows.trying.advice import advise
from conformance.harness.workflows.trying.fewest import Fewest
from conformance.harness.workflows.trying.rounds import in_rounds
from tests.support.jobs import job_of

NEEDS = {"a": "", "b": "a", "c": "", "d": "bc", "e": "", "f": "e"}
SHIMS = {name: ShimFacts(list(needs), ["export"] * (name < "e")) for name, needs in NEEDS.items()}
JOBS = [job_of(case=case, target="export", reference="export") for case in ("one", "two")]
some = st.sets(st.sampled_from(sorted(NEEDS)), max_size=3)


def with_needs(names):
    return {other for name in names for other in (name, *with_needs(NEEDS[name]))}


def fewest(verdict, hints=()):
    """`verdict` takes a case and the shims that are on."""
    stock, shimmed = ([verdict(job.case, on) for job in JOBS] for on in (set(), set(NEEDS)))

    def run(jobs):
        return [job.result(None, verdict=verdict(job.case, with_needs(job.setup.shims))) for job in jobs]

    return in_rounds({"": Fewest(SHIMS, JOBS, stock, shimmed, hints).search()}, run)[""]


@settings(derandomize=True, deadline=None)
@given(some, some, some)
def test_it_finds_just_what_the_cases_need_whatever_the_hints(one, two, hints):
    wanted = {"one": one, "two": two}
    found = fewest(lambda case, on: Verdict.PASS if wanted[case] <= on else Verdict.ERROR, hints)
    assert with_needs(found) == with_needs(one | two)
    assert not any(name in with_needs(NEEDS[other]) for name in found for other in found)


def test_none_suffice():
    assert fewest(lambda case, on: Verdict.ERROR if case == "one" else Verdict.PASS) is None


def test_a_shim_that_makes_a_case_worse_is_left_out():
    def verdict(case, on):
        return Verdict.WRONG if "d" in on else Verdict.PASS if "b" in on else Verdict.ERROR

    assert fewest(verdict) == ["b"]


def test_a_case_that_passed_without_shims_must_pass_with_the_fewest():
    def verdict(case, on):
        passes = "c" in on if case == "one" else "c" not in on or "a" in on
        return Verdict.PASS if passes else Verdict.ERROR

    assert fewest(verdict, hints={"c"}) == ["a", "c"]


def advice(needed, save):
    """`needed` has the shim that each case, or each task beside a plain run, needs. `z` is none that exists."""
    jobs = [job_of(f"model/m/{case}", "export") for case in ("values", "gradients", "dynamic")]

    def verdict(job, on):
        names = [job.case.rpartition("/")[2], job.task.do, *(["second-export"] if job.task.do == "save" else [])]
        return Verdict.PASS if {needed[name] for name in names if name in needed} <= on else Verdict.WRONG

    def run(asked):
        return [job.result(None, verdict=verdict(job, with_needs(job.setup.shims))) for job in asked]

    stock, shimmed = ([verdict(job, on) for job in jobs] for on in (set(), set(NEEDS)))
    return in_rounds({"": advise(Fewest(SHIMS, jobs, stock, shimmed), Path(), save)}, run)[""]


@pytest.mark.parametrize("save", [False, True])
def test_gradients_that_no_shim_mends_leave_the_shims_for_inference(save):
    found = advice({"dynamic": "c", "gradients": "z"}, save)
    assert (found.needs, found.inference_only, found.fault) == (["c"], True, None)
    assert advice({"dynamic": "z", "gradients": "c"}, save).needs is None


@pytest.mark.parametrize("save", [False, True])
def test_a_second_export_may_need_more_shims(save):
    found = advice({"dynamic": "a", "second-export": "c"}, save)
    assert (found.needs, found.for_a_second_export, found.fault) == (["a", "c"], True, None)


def test_a_saved_file_that_fails_its_check_leaves_the_advice_as_it_is():
    found = advice({"dynamic": "a", "save": "z"}, True)
    assert found.needs == ["a"] and found.fault.startswith("wrong")
