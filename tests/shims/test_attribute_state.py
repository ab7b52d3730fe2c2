"""A state in a plain attribute, in an exported program."""

import io

import pytest
import torch
from torch import nn

from conformance import shims
from conformance.shims import attribute_state
from tests.support.own_models import Around
from tests.support.shipped_models import Streaming

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attribute")


def exported(model, *inputs, **options):
    with shims.applied("attribute-state"):
        return torch.export.export(model, inputs, **options)


def test_a_loaded_program_streams_and_the_model_is_left_as_it_was():
    model, chunks = Streaming(), torch.randn(3, 2, 2, 4)
    torch.export.save(exported(model, chunks[0]), file := io.BytesIO())
    assert model.state is None and not [*model.buffers(), *model._forward_hooks, *model._forward_pre_hooks]
    module = torch.export.load(file).module()
    torch.testing.assert_close(list(map(module, chunks)), list(map(model, chunks)))


def put_aside(self, x):
    self.kept = self.linear(x)
    return self.kept


def growing(self, x):
    self.kept = x if self.kept is None else torch.cat([self.kept, x])
    return self.linear(self.kept)


@pytest.mark.parametrize("forward", [put_aside, growing])
def test_what_is_no_state_or_fits_no_buffer_is_left_to_stock_pytorch(forward):
    model = Around(forward, linear=nn.Linear(2, 2), kept=None)
    assert not exported(model, torch.ones(3, 2)).graph_signature.buffers and model.kept is None


def test_the_probe_sees_the_fix():
    with shims.applied("attribute-state"):
        assert not attribute_state.has_fault()
