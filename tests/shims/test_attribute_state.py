"""A state in a plain attribute, in an exported program."""

import copy
import io
import json

import pytest
import torch
from torch import nn
from torch.export import Dim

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


def carry(self, x):
    output, h = self.rnn(x, getattr(self, "h", None))
    self.h = h.data
    return output


def in_a_buffer(start):
    (model := Around(carry, rnn=nn.GRU(4, 5))).register_buffer("h", start)
    return model


@pytest.mark.parametrize(
    ("model", "buffer"),
    [
        (in_a_buffer(torch.ones(1, 2, 5)), "h"),
        (nn.Sequential(in_a_buffer(torch.ones(1, 2, 5))), "0.h"),
        (in_a_buffer(None), "kept_h"),
        (Around(carry, rnn=nn.GRU(4, 5)), "kept_h"),
    ],
)
def test_an_assigned_buffer_or_a_new_attribute_is_a_state_too(model, buffer):
    chunks, eager = torch.randn(3, 2, 2, 4), copy.deepcopy(model)
    torch.export.save(program := exported(model, chunks[0]), file := io.BytesIO())
    expected = list(map(eager, chunks))
    assert program.graph_signature.buffers == (buffer,)
    for module in (torch.export.load(file).module(), model):
        torch.testing.assert_close(list(map(module, chunks)), expected)


class Scaled(Streaming):
    def forward(self, chunk, *, gain):
        return super().forward(chunk) * gain


def test_a_state_that_follows_the_batch_is_an_input_and_an_output():
    model, gain, shapes = Scaled(), {"gain": torch.tensor(2.0)}, {"chunk": {1: Dim("batch")}, "gain": None}
    program = exported(model, torch.randn(2, 3, 4), kwargs=gain, dynamic_shapes=shapes)
    torch.export.save(program.run_decompositions(), file := io.BytesIO())
    program = torch.export.load(file)
    assert program.graph_signature.user_inputs == ("chunk", "state_state_0", "state_state_1", "gain")
    described = json.loads(program.graph_module.meta["custom"]["rnn_conformance.state"])
    assert described["state_state_1"] == {"shape": [1, [0, 1], 5], "start": 0}
    module, state = program.module(), torch.zeros(2, 1, 7, 5)
    for chunk in torch.randn(3, 2, 7, 4):
        output, *state = module(chunk, *state, **gain)
        torch.testing.assert_close(output, model(chunk, **gain))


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
