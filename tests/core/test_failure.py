"""When two failures are the same."""

import pytest

from conformance.harness.core.failure import Failure, Kind, same_failure
from conformance.harness.core.verdicts import Stage


def failure(kind, text="", **facts):
    return Failure(Kind(kind), Stage.RUN, text, **facts)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (failure("values", "h is off", tensor="h", step=2), failure("values", "y is far off", tensor="y"), True),
        (failure("values", tensor="x", gradient=True), failure("values", tensor="x"), False),
        (failure("values", tensor="y"), failure("shape", tensor="y"), False),
        (
            failure("raised", "OSError: /a/b/c.onnx at 0x7f, size 3"),
            failure("raised", "OSError: /d/e at 0xa, size 12"),
            True,
        ),
        (failure("raised", "KeyError: board"), failure("raised", "OSError: board"), False),
        (failure("crash", "killed by SIGSEGV\nin f"), failure("crash", "killed by SIGSEGV"), True),
        (failure("crash", "killed by SIGSEGV"), failure("crash", "killed by SIGABRT"), False),
        (failure("timeout", "no result within 5 s"), failure("timeout"), True),
    ],
)
def test_on_one_target(one, other, same):
    assert same_failure(one, other) == same_failure(other, one) == same


def test_two_targets_may_word_an_exception_differently_but_not_raise_it_at_another_step():
    own = failure("raised", "KeyError: board", step=2)
    assert same_failure(own, failure("raised", "ValueError: bad size", step=2), on_two_targets=(None, None))
    assert not same_failure(own, failure("raised", "KeyError: board", step=3), on_two_targets=(None, None))


def test_every_kind_has_a_verdict_and_only_a_skip_leaves_the_score():
    assert [kind for kind in Kind if not kind.verdict.counts_against] == [Kind.SKIPPED]
