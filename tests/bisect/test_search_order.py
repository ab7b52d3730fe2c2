"""The search, for any boundaries and any skipped builds."""

import math

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from conformance.harness.bisect.search import most_steps, search


@st.composite
def histories(draw, most_keys=1, skips=True):
    count = draw(st.integers(2, 200))
    firsts = draw(st.lists(st.integers(1, count - 1), min_size=1, max_size=most_keys))
    skipped = draw(st.sets(st.integers(1, count - 1))) - {count - 1} if skips else set()
    return count, {f"case{number}": first for number, first in enumerate(firsts)}, skipped


def searched(count, firsts, skipped):
    probes = []

    def probe(position, keys):
        probes.append(position)
        return {} if position in skipped else {key: "new" if position >= firsts[key] else "old" for key in keys}

    return search(count, list(firsts), probe), probes


@seed(0)
@settings(database=None, deadline=None, max_examples=300)
@given(histories(most_keys=5))
def test_each_boundary_is_the_tightest_that_the_testable_builds_allow(history):
    count, firsts, skipped = history
    boundaries, probes = searched(*history)
    testable = set(range(count)) - skipped
    for key, first in firsts.items():
        assert boundaries[key].last_old == max(position for position in testable if position < first)
        assert boundaries[key].first_new == min(position for position in testable if position >= first)
        assert set(boundaries[key].between) <= skipped & set(probes)
    assert len(probes) == len(set(probes))
    assert not {0, count - 1} & set(probes)


def test_every_boundary_takes_at_most_log2_probes():
    for count in range(2, 130):
        worst = max(len(searched(count, {"case": first}, set())[1]) for first in range(1, count))
        assert worst == most_steps(count) <= math.ceil(math.log2(count))


@seed(0)
@settings(database=None, deadline=None)
@given(histories(most_keys=6, skips=False))
def test_cases_share_their_probes(history):
    count, firsts, _ = history
    alone = [set(searched(count, {key: first}, set())[1]) for key, first in firsts.items()]
    assert set(searched(*history)[1]) == set().union(*alone)
