"""Under the shims, an ONNX file refuses the sizes at which it would be wrong, and no others."""

import io
import re

import onnxscript.optimizer
import pytest
import torch
from torch import nn
from torch.export import Dim

from conformance import shims
from tests.support.here import result_here
from tests.support.onnx_files import assert_like_eager, exported, operators, runner

FREE = {0: Dim.DYNAMIC}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


def halved_unless(test):
    return Function(lambda x, y: (x * 3 if test(x.shape[0], y.shape[0]) else x / 2, y + 1))


def rows(*sizes):
    return tuple(torch.randn(size, 2) for size in sizes)


def assert_refuses(file, inputs, condition=""):
    with pytest.raises(Exception, match=f"this file requires {re.escape(condition)}"):
        runner(file)(*inputs)


@pytest.mark.parametrize(
    ("test", "right", "wrong", "condition"),
    [
        (lambda a, b: a <= 200, (200, 1), (201, 4), "x.shape[0] <= 200"),
        (lambda a, b: a % 2 == 0, (8, 3), (7, 4), ""),
        (lambda a, b: a != 1, (2, 1), (1, 4), "x.shape[0] != 1"),
        (lambda a, b: a == b, (3, 3), (3, 4), ""),
        (lambda a, b: a / 3 < max(b, 2), (14, 5), (15, 5), ""),
    ],
)
def test_a_branch_on_sizes_becomes_a_refusal_that_outlasts_an_optimizer(test, right, wrong, condition):
    model = halved_unless(test)
    file = onnxscript.optimizer.optimize(exported(model, rows(4, 4), dynamic_shapes=(FREE, FREE)))
    assert_like_eager(file, model, rows(*right))
    assert_refuses(file, rows(*wrong), condition)


def test_declared_bounds_and_multiples_are_checked():
    model, shapes = halved_unless(lambda a, b: True), ({0: Dim("a", min=2, max=9)}, {0: 2 * Dim("half")})
    file = exported(model, rows(4, 4), dynamic_shapes=shapes)
    assert_like_eager(file, model, rows(2, 2), rows(9, 6))
    for sizes in ((1, 4), (10, 4), (4, 5)):
        assert_refuses(file, rows(*sizes))


def test_the_bounds_of_a_shapes_collection_are_checked():
    example, shapes = rows(4, 4), torch.export.ShapesCollection()
    shapes[example[1]] = {0: Dim("b", max=9)}
    assert_refuses(exported(halved_unless(lambda a, b: True), example, dynamic_shapes=shapes), rows(4, 10))


def test_sizes_that_share_a_name_must_agree_if_the_model_compares_them():
    shared = {0: Dim("shared")}
    assert_refuses(
        exported(halved_unless(lambda a, b: a == b), rows(4, 4), dynamic_shapes=(shared, shared)), rows(3, 4)
    )


def test_the_number_of_pieces_that_an_operator_gives_is_a_guard():
    model = Function(lambda x, y: x.split(3)[-1].sum() + y)
    file = exported(model, rows(5, 2), dynamic_shapes=(FREE, None))
    assert_like_eager(file, model, rows(6, 2))
    assert_refuses(file, rows(7, 2))


def test_guards_that_choose_a_kernel_or_a_layout_add_no_node():
    class Convolved(nn.Module):
        def __init__(self):
            super().__init__()
            self.front = nn.Sequential(nn.Conv1d(2, 3, 3, 2, 1), nn.BatchNorm1d(3), nn.MaxPool1d(2))
            self.rnn, self.head = nn.GRU(3, 3, batch_first=True), nn.Linear(3, 2)

        def forward(self, x, h):
            return self.head(self.rnn(self.front(x).transpose(1, 2), h)[0]).flatten(0, 1)

    def draw(batch, length):
        return torch.randn(batch, 2, length), torch.randn(1, batch, 3)

    model, batch = Convolved(), Dim("batch")
    file = exported(model, draw(3, 8), dynamic_shapes=({0: batch, 2: Dim.DYNAMIC}, {1: batch}))
    assert not [node.name for node in file.graph.node if "requires" in node.name]
    assert_like_eager(file, model, draw(1, 3), draw(20, 31))


def _as_file(program):
    return torch.onnx.export(program, verbose=False).model_proto


def test_a_program_that_took_a_size_for_more_than_1_refuses_1_only_if_the_model_asked():
    with shims.applied("onnx"):
        asks, plain = (
            _as_file(torch.export.export(halved_unless(test), rows(4, 4), dynamic_shapes=(FREE, None)))
            for test in (lambda a, b: a != 1, lambda a, b: True)
        )
    assert_refuses(asks, rows(1, 4), "x.shape[0] != 1")
    assert operators(plain) == ["Mul", "Add"]


def test_a_loaded_program_keeps_its_guards():
    model, saved = halved_unless(lambda a, b: a % 2 == 0 and a < 9), io.BytesIO()
    torch.export.save(torch.export.export(model, rows(4, 4), dynamic_shapes=(FREE, None)), saved)
    with shims.applied("onnx"):
        file = _as_file(torch.export.load(io.BytesIO(saved.getvalue())))
    assert_like_eager(file, model, rows(6, 4))
    assert_refuses(file, rows(5, 4))
    assert_refuses(file, rows(10, 4))


def test_a_loaded_program_that_refuses_1_gives_a_file_that_does():
    model, saved = halved_unless(lambda a, b: a != 1), io.BytesIO()
    with shims.applied("size-one", "onnx"):
        torch.export.save(torch.export.export(model, rows(4, 4), dynamic_shapes=(FREE, FREE)), saved)
        file = _as_file(torch.export.load(io.BytesIO(saved.getvalue())))
    assert_like_eager(file, model, rows(2, 1))
    assert_refuses(file, rows(1, 4))


@pytest.mark.parametrize("branch", ["limit", "single"])
def test_no_other_shim_hides_a_branch(branch):
    assert result_here(f"rnn/sizes/branch-{branch}-gru", "onnx", shims=["all"]).verdict == "pass"
