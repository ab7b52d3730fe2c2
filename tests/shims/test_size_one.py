"""A dynamic size of 1 in an exported program: as a branch's other side, and as the example's."""

import io

import pytest
import torch
from torch.export import Dim

from conformance import shims
from conformance.shims import size_one
from tests.support.own_models import Around


def halved_if(test):
    return Around(lambda self, x, y: (x / 2 if test(*x.shape) else x) + y)


def ones(rows, columns):
    return torch.ones(rows, columns), torch.ones(columns)


def exported(model, inputs, columns=Dim.DYNAMIC, **options):
    with shims.applied("size-one"):
        shapes = (({0: Dim.DYNAMIC, 1: columns}, {0: columns}),)
        return torch.export.export(model, inputs, dynamic_shapes=shapes, **options)


def loaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(file).module()


@pytest.mark.parametrize(
    ("test", "strict"), [(lambda a, b: b == 1, False), (lambda a, b: b < 2, False), (lambda a, b: b == 1, True)]
)
def test_a_program_refuses_1_only_for_the_size_that_its_model_asked_about(test, strict):
    program = exported(model := halved_if(test), ones(3, 4), Dim("columns"), strict=strict)
    for module in map(loaded, (program, program.run_decompositions())):
        assert torch.equal(module(*ones(1, 2)), model(*ones(1, 2)))
        with pytest.raises(AssertionError, match="Guard failed"):
            module(*ones(3, 1))


@pytest.mark.parametrize("columns", [Dim.DYNAMIC, Dim("columns", max=9)])
def test_a_size_that_is_1_in_the_example_stays_dynamic(columns):
    module = loaded(exported(model := halved_if(lambda a, b: a > 5), ones(3, 1), columns))
    for inputs in (ones(3, 1), ones(2, 7)):
        assert torch.equal(module(*inputs), model(*inputs))


def test_no_program_is_made_that_would_refuse_its_own_example():
    with pytest.raises(ValueError, match="0/1 specialized"):
        exported(halved_if(lambda a, b: b == 1), ones(3, 1))


def test_the_probe_sees_the_fix():
    with shims.applied("size-one"):
        assert not size_one.has_fault()
