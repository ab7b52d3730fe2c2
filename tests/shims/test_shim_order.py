"""Shims apply in the order asked, each right after what it needs."""

from contextlib import nullcontext

import pytest

from conformance import shims
from conformance.harness.core.errors import UsageError


def resolve(wanted, **needs):
    made = {name: shims.Shim(name, "", nullcontext, [], needs=list(needs.get(name, ""))) for name in "abcde"}
    return "".join(shim.name for shim in shims.resolve(*map(made.get, wanted), among=list(made.values())))


def test_the_order():
    assert resolve("aeb", a="cb", b="d", c="d") == "dcbae"
    assert resolve("ea", e="d") == "dea"


@pytest.mark.parametrize(
    ("needs", "chain"), [({"a": "a"}, "a -> a"), ({"a": "eb", "b": "c", "c": "d", "d": "b"}, "a -> b -> c -> d -> b")]
)
def test_a_cycle_is_told_from_the_shim_that_was_asked_for(needs, chain):
    with pytest.raises(UsageError, match=f"^These shims need each other: {chain}.$"):
        resolve("a", **needs)
