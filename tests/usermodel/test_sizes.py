"""The sizes of a user's model: how they are declared, which are tried, and what is said of a file's range."""

import pytest
import torch
from torch import nn
from torch.export import Dim

from conformance.harness.core.errors import UsageError
from conformance.harness.pytorch.size_guards import Guard
from conformance.harness.report.try_record import case_id
from conformance.harness.runner.execution.execute import execute
from conformance.harness.targets.routes.base import Size
from conformance.harness.usermodel.dynamic import PreparedForSizes
from conformance.harness.usermodel.examine import examine
from conformance.harness.usermodel.size_range import SizeRange
from conformance.harness.usermodel.user_model import UserModel, checked
from tests.conftest import adapter
from tests.support.jobs import job_of
from tests.support.own_models import Around, x

T, B = Dim("t", max=9), Dim("b")


def result_of(name, target, *shims, case="dynamic"):
    model = adapter(name, "shipped_models")
    return execute(job_of(case_id(model, case), target, model=model, shims=list(shims)))[0].result


@pytest.mark.parametrize(("name", "loop"), [("scanned", 0), ("repeated", 0), ("measured", 0), ("stepped", 1)])
def test_every_kind_of_recurrence_has_its_cases_and_only_a_python_loop_is_one(name, loop):
    facts = examine(adapter(name, "shipped_models"), 0)
    assert len(facts.cases) == 3 and not facts.notes
    assert facts.cases[f"model/{name}/dynamic"].axes[0]["python_loop"] == loop


@pytest.mark.parametrize("name", ["scanned", "repeated"])
def test_pytorchs_own_loops_export(name):
    assert result_of(name, "export").verdict == "pass"


@pytest.mark.parametrize("target", ["compile", "export", "export-strict", "onnx-legacy"])
def test_a_loop_that_fixes_the_length_is_named(target):
    line = result_of("stepped", target).message.splitlines()[-1]
    assert "shipped_models.py:" in line and line.endswith("fixes args[0].shape[0]: for t in range(steps.shape[0]):")


@pytest.mark.parametrize(
    ("name", "target", "verdict", "words"),
    [
        ("measured", "export", "error", "fixes args[0].shape[0]: count = len(steps)"),
        ("measured", "onnx-legacy", "wrong", "fixes args[0].shape[0]: count = len(steps)"),
        ("halved_when_long", "onnx-legacy", "wrong", "<= 10: if frames.shape[0] > 10:"),
        ("halved_within_its_bounds", "export", "error", "<= 10: if frames.shape[0] > 10:"),
        ("doubled_alone", "export", "wrong", "!= 1: if steps.shape[1] == 1:"),
    ],
)
def test_a_len_or_a_branch_is_named(name, target, verdict, words):
    result = result_of(name, target, "loop")
    assert result.verdict == verdict and result.axes["line"].endswith(words) and words in result.message


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("halved_when_long_and_wide", "wrong", "holds a trace to args[0].shape[1] <= 4"),
        ("halved_by_len", "wrong", "< len(steps) <"),
        ("halved_when_large", "wrong", "holds a trace to args[0].shape[0]*args[0].shape[1] <= 200"),
        ("halved_when_huge", "error", "the other could not be tried"),
    ],
)
def test_a_file_that_refuses_no_size_passes_only_if_each_branch_is_right(name, verdict, words):
    result = result_of(name, "onnx-legacy")
    assert result.verdict == verdict and words in result.axes["line"]


def test_a_refusal_outside_a_guard_is_no_failure():
    assert result_of("halved_when_long", "export", "loop").verdict == "pass"


def test_dim_auto_leaves_fixed_what_the_model_fixes():
    facts = examine(adapter("measured_and_auto", "shipped_models"), 0)
    assert "count = len(steps)" in facts.missing["model/measured_and_auto/dynamic"]


def lengths(given=6, largest=1, **facts):
    return SizeRange([{0: Size.of("t", **facts)}], (torch.empty(given),), ["x"], largest)


@pytest.mark.parametrize(
    ("sizes", "guards", "tried"),
    [
        (lengths(), [], {1, 2, 300}),
        (lengths(low=3, high=50), [], {3, 50}),
        (lengths(high=10**6), [], {1, 2, 4096}),
        (lengths(high=10**6, largest=2**22), [], {1, 2, 24}),
        (lengths(low=2, high=900), ["size_0_0 % 2 == 0", "size_0_0 <= 200"], {2, 5, 7, 8, 200, 201, 202, 900}),
    ],
)
def test_the_bounds_and_both_sides_of_each_guard_are_tried(sizes, guards, tried):
    assert {point["t"] for point in sizes.points(list(map(Guard, guards)))} == tried


@pytest.mark.parametrize(
    ("code", "fixes"),
    [
        ("size_0_0 == 6", True),
        ("(1 + size_0_0) // 4 == 1", True),
        ("size_0_0 // 8 == 0", True),
        ("size_0_0 <= 7", False),
        ("size_0_0 % 100 == 6", False),
    ],
)
def test_a_guard_that_leaves_a_choice_fixes_nothing(code, fixes):
    assert (lengths().fixed_by(Guard(code)) == "t") == fixes


@pytest.mark.parametrize(
    ("guards", "right", "refused", "told"),
    [
        ([], [1, 300], [], "x.shape[0] from 1 up (tried up to 300)"),
        ([], [2, 300], [1], "x.shape[0] from 2 up (tried up to 300)"),
        (["size_0_0 <= 200"], [1, 200], [201], "x.shape[0] from 1 to 200"),
        (["size_0_0 <= 200"], [1, 201], [], "x.shape[0] from 1 up (tried up to 201)"),
        (["size_0_0 < 50000"], [3, 4096], [], "x.shape[0] from 3 to 49999 (tried up to 4096)"),
        (["size_0_0 % 2 == 0"], [2, 8], [1, 7], "x.shape[0] from 2 up (tried up to 8), where x.shape[0] % 2 == 0"),
    ],
)
def test_the_range_holds_no_size_that_is_refused(guards, right, refused, told):
    points = ([{"t": n} for n in values] for values in (right, refused))
    assert lengths().described(list(map(Guard, guards)), *points) == told


def test_a_size_that_is_refused_at_1_leaves_the_other_sizes_their_1():
    sizes = SizeRange([{0: "t", 1: "b"}], (torch.empty(4, 3),), ["x"], 1)
    told = sizes.described([], [{"t": 2, "b": 1}], [{"t": 1, "b": 3}, {"t": 1, "b": 1}])
    assert told == "x.shape[0] from 2 up (tried up to 4), x.shape[1] from 1 up (tried up to 3)"


def test_two_hinted_axes_that_are_equally_long_vary_apart():
    given = UserModel(nn.GRU(4, 5), (x(3, 3, 4),), shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},))
    assert len(PreparedForSizes(given, torch.Generator()).range.roots) == 2


class Mixed(nn.Module):
    def forward(self, first, *rest, gain, scale, **more):
        return first


def collected(model, first, second):
    shapes = torch.export.ShapesCollection()
    shapes[second] = {0: T}
    return shapes


@pytest.mark.parametrize(
    "shapes",
    [((None, {0: T}),), [[None, [T, None]]], {"args": ({}, {-2: T, 1: Dim.STATIC})}, (None, (T, 2)), collected],
)
def test_forward_with_a_star_takes_its_shapes_as_export_spells_them(shapes):
    model, inputs = Around(None), (x(2, 2), x(3, 2))
    assert checked(model, inputs, shapes(model, *inputs) if callable(shapes) else shapes, "").dims == [{}, {0: "t"}]


def test_keywords_go_by_the_signatures_order_and_parts_may_be_nested():
    inputs = (x(2), {"a": x(3), "b": [x(4)]}), {"extra": x(5), "scale": x(7), "gain": 2}
    shapes = {0: B}, ({"a": [T], "b": [[T + 1]]},), None, [2 * T + 1], {"extra": [Dim.AUTO]}
    assert checked(Mixed(), inputs, shapes, "").dims == [{0: "b"}, {0: "t"}, {0: "t+1"}, {0: "size5"}, {0: "2*t+1"}]


def test_a_hint_keeps_its_bounds():
    (axes,) = checked(nn.GRU(4, 5), x(), ({0: Dim.DYNAMIC(max=9)},), "").dims
    assert axes[0].dim().max == 9


@pytest.mark.parametrize(
    ("inputs", "shapes", "words"),
    [
        ((x(10),), [[T]], r"args\[0\].shape\[0\] is 10, which is no value of t, max=9"),
        ((x(3),), [[2 * T]], r"is 3, which is no value of 2\*t"),
        ((x(3), x(4)), [[T], [T]], "both have the size t"),
        ((x(3), x(3)), [[T], [Dim("t")]], "two Dims are named t"),
        ((x(3), 5), [None, Dim.DYNAMIC], r"args\[1\] is no tensor"),
        ((x(3),), [{1: T}], r"the shape of args\[0\] has no 1"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(inputs, shapes, words):
    with pytest.raises(UsageError, match=words):
        checked(Around(None), inputs, (shapes,), "")
