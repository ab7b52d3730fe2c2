"""The builder of covering arrays, against brute force."""

from itertools import combinations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tools.covering import cover, missing

AXES = {"a": [0, 1, 2], "b": [False, True], "c": ["x", "y", None], "d": [(1, 2), (3,)], "e": [0, 1]}
CHOICES = st.sampled_from([(name, value) for name, values in AXES.items() for value in values])
FORBIDDEN = st.lists(st.lists(CHOICES, min_size=1, max_size=4).map(dict), max_size=8)


def avoiding(forbidden):
    return lambda row: not any(each.items() <= row.items() for each in forbidden)


def met(rows, strength):
    return {frozenset(part) for row in rows for part in combinations(row.items(), strength)}


@settings(deadline=None, derandomize=True, database=None)
@given(FORBIDDEN, st.integers(1, 4))
def test_a_cover_holds_all_that_some_valid_row_holds(forbidden, strength):
    valid = avoiding(forbidden)
    possible = list(filter(valid, (dict(zip(AXES, values, strict=True)) for values in product(*AXES.values()))))
    rows = cover(AXES, strength, valid)
    assert all(row in possible for row in rows)
    assert met(rows, strength) == met(possible, strength)
    assert missing(rows, AXES, strength, valid) == []
    gaps = [frozenset(gap.items()) for gap in missing(rows[::2], AXES, strength, valid)]
    assert len(gaps) == len(set(gaps)) and set(gaps) == met(possible, strength) - met(rows[::2], strength)


def test_seed_rows_come_first_and_count():
    rows = cover(AXES, 2, avoiding([]))
    assert rows == cover(AXES, 2, avoiding([])) and len(rows) <= 11
    assert cover(AXES, 2, avoiding([]), rows[::-1]) == rows[::-1]
    assert cover(AXES, 2, avoiding([]), rows[-2:])[:2] == rows[-2:]


def test_a_hidden_contradiction_is_found_without_trying_the_unrelated_axes():
    axes, asked = {f"x{index}": [0, 1] for index in range(30)}, []
    rule = avoiding([{"x0": 1, "x28": first, "x29": second} for first, second in product([0, 1], repeat=2)])
    rows = cover(axes, 2, lambda row: asked.append(1) or rule(row))
    assert {row["x0"] for row in rows} == {0} and len(asked) < 20_000


@pytest.mark.parametrize(
    ("axes", "strength", "rows", "message"),
    [
        (AXES, 6, [], "strength"),
        (AXES, 0, [], "strength"),
        ({"a": [], "b": [1]}, 1, [], "a has no values"),
        ({"a": [1], "b": [1]}, 1, [{"a": 1}], "no value of b"),
        ({"a": [1], "b": [1]}, 1, [{"a": 1, "b": 2}], "no value of b"),
        ({"a": [1, 9]}, 1, [{"a": 9}], "not valid"),
    ],
)
def test_bad_input_is_refused(axes, strength, rows, message):
    with pytest.raises(ValueError, match=message):
        cover(axes, strength, avoiding([{"a": 9}]), rows)
