"""Drawn ids and globs that could never run are refused at once."""

import pytest

from conformance.harness.cases.config import Config
from conformance.harness.core.errors import UsageError
from conformance.harness.report.globs import check_glob, matches


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ("gru-uni-l0-f32", "layers must be at least 1"),
        ("gru-uni-l1-f32-t0", "length must be at least 1"),
        ("gru-uni-l1-f32-i0", "input size must be at least 1"),
        ("gru-uni-l1-f32-h00", "hidden size must be at least 1"),
        ("lstmp-uni-l1-f32-p0", "projection must be at least 1"),
        ("lstmp-uni-l1-f32-p11", "projection, 11, must be below the hidden size, 11"),
        ("lstmp-uni-l1-f32-h4", "projection, 8, must be below the hidden size, 4"),
        ("lstm-uni-l1-f32-p2", "only lstmp has a projection"),
        ("gru-uni-l1-f32-nobias-nobias", "'nobias' repeats or contradicts"),
        ("gru-uni-l1-f32-t4-h2-t5", "'t5' repeats or contradicts"),
        ("gru-uni-l1-f32-bi", "contradicts"),
        ("gru-uni-l1-f32-t٣", "not an option"),
        pytest.param("gru-uni-l1-f32-t" + "9" * 5000, "limit of 200 characters", id="digits"),
        ("gru-uni-l1001-f32", "limit of 1,000 layers"),
        ("gru-bi-l2-f32-t250001", "limit of 1,000,000 steps"),
        ("gru-uni-l1-f32-h20000", "limit of 1,073,741,824 elements"),
        ("gru-uni-l1-f32-i999999999", "elements"),
        ("gru-uni-l1-f32-b999999999", "elements"),
        ("gru-uni-l1-f32-t50000-b50000", "elements"),
        ("lstm-bi-l900-f32-h1024", "elements"),
    ],
)
def test_an_impossible_label_is_refused_with_its_cause(label, cause):
    with pytest.raises(ValueError, match=cause):
        Config.parse(label)


@pytest.mark.parametrize(
    "label",
    [
        "lstm-bi-l4-f32-t1000-b64-i1024-h1024",
        "lstmp-uni-l2-f32-t20-b128-i1024-h8192-p1024",
        "gru-bi-l2-f32-t250000",
        "tanh-uni-l1000-f64",
        "gru-uni-l1-f32-b0",
        "gru-uni-l1-f32-batchfirst-unbatched-b70",
    ],
)
def test_a_large_or_odd_label_stays_valid(label):
    assert Config.parse(label).label == label


@pytest.mark.parametrize(
    "glob",
    [
        "{1..99999999999}",
        "{a,b}" * 40,
        "{1..99}{1..99}",
        "{1..4000}" + "x" * 4000,
        "{a," * 3000 + "}" * 3000,
        "x" * 10**6,
    ],
    ids=["range", "product", "ranges", "long product", "nested", "long"],
)
def test_a_huge_glob_is_refused(glob):
    for use in (check_glob, lambda glob: matches("a", glob)):
        with pytest.raises(UsageError, match="limit of") as refusal:
            use(glob)
        assert glob[:14] in str(refusal.value) and len(str(refusal.value)) < 300


def test_an_ordinary_glob_is_accepted():
    assert check_glob("rnn/*-H{1..300}-{gru,lstm}") == "rnn/*-H{1..300}-{gru,lstm}"
    assert matches("rnn/options/size-h257-gru", "rnn/*-H{1..300}-{gru,lstm}")
    assert matches("{a,b}", r"\{a,b\}") and not matches("a", r"\{a,b\}")


@pytest.mark.parametrize("piece", ["*a", "*?", "**", "*[ab]", "[", "{"])
def test_a_glob_does_not_backtrack_for_ever(piece):
    assert not matches("a" * 200, piece * 60 + "b")
