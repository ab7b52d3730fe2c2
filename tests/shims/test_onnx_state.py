"""Under the shims, a kept state is an input and an output of an ONNX file, or the export raises."""

import copy
import json

import pytest
import torch
from torch import nn

from conformance import shims
from conformance.harness.targets.routes.builtin import BUILTIN
from tests.support.onnx_files import exported, runner

each_exporter = pytest.mark.parametrize("dynamo", [True, False])


class Keeper(nn.Module):
    def __init__(self, step, kind=nn.GRU, **held):
        super().__init__()
        self.rnn, self.step, self.h = kind(2, 3), step, None
        vars(self).update(held)

    def forward(self, x):
        return self.step(self, x)


def carries(m, x):
    output, m.h = m.rnn(x, m.h)
    return output


def starts_at_half(m, x):
    m.h = torch.full((1, x.shape[1], 3), 0.5) if m.h is None else m.h
    output = carries(m, x)
    m.h = m.h.data
    return output


def starts_from_the_input(m, x):
    m.h = x[:1, :, :1].repeat(1, 1, 3) if m.h is None else m.h
    return carries(m, x)


def counts(m, x):
    m.calls += 1
    return m.rnn(x)[0] * m.calls


def warms_up(m, x):
    m.calls += 1
    return m.rnn(x)[0] * (m.calls > 100)


def grows(m, x):
    m.h = x if m.h is None else torch.cat([m.h, x])
    return m.rnn(m.h)[1]


def caches_and_puts_aside(m, x):
    m.table = torch.arange(3.0) if m.table is None else m.table
    m.log["calls"] += 1
    output, m.h = m.rnn(x)
    return output + m.table * m.log["gain"]


def names(values):
    return [value.name for value in values]


@each_exporter
def test_states_follow_the_models_own_inputs_and_outputs(dynamo):
    model = nn.Sequential(Keeper(carries, nn.LSTM))
    file = exported(model, (torch.zeros(1, 2, 2),), dynamo, input_names=["seen"], output_names=["action"])
    assert names(file.graph.input) == ["seen", "0.h.0", "0.h.1"]
    assert names(file.graph.output) == ["action", "0.h.0_next", "0.h.1_next"]
    assert not set(names(file.graph.initializer)) & set(names(file.graph.input))
    (described,) = [json.loads(each.value) for each in file.metadata_props if each.key == "rnn_conformance.state"]
    assert described["0.h.1"] == {"output": "0.h.1_next", "shape": [1, 2, 3], "start": 0}
    assert model[0].h is None


@pytest.mark.parametrize("route", ["onnx", "onnx-legacy"])
def test_the_route_starts_a_state_for_any_batch_and_feeds_it_back(route):
    model = Keeper(starts_at_half).eval()
    with shims.applied(route):
        file = BUILTIN[route].export(model, (torch.randn(2, 1, 2),), [{1: "batch"}])
    assert {name: start.tolist() for name, start in file.state.items()} == {"h": [[[0.5] * 3]]}
    for batch in (1, 4):
        program, eager = BUILTIN[route].load(file), copy.deepcopy(model)
        for x in torch.randn(3, 2, batch, 2):
            torch.testing.assert_close(list(program(x)), [eager(x)])


@each_exporter
def test_a_cache_and_a_result_that_is_put_aside_are_no_state(dynamo):
    file = exported(
        Keeper(caches_and_puts_aside, table=None, log={"calls": 0, "gain": 2}), (torch.ones(1, 2, 2),), dynamo
    )
    assert len(file.graph.input) == len(file.graph.output) == 1


@each_exporter
@pytest.mark.parametrize(
    ("step", "name"), [(starts_from_the_input, "h"), (counts, "calls"), (warms_up, "calls"), (grows, "h")]
)
def test_a_state_that_no_input_can_stand_for_is_refused_by_name(dynamo, step, name, tmp_path):
    model = Keeper(step, calls=0).eval()
    with shims.applied("onnx", "onnx-legacy"), pytest.raises(torch.onnx.OnnxExporterError, match=f"state in {name},"):
        torch.onnx.export(model, (torch.zeros(1, 2, 2),), tmp_path / "model.onnx", dynamo=dynamo)
    assert not list(tmp_path.iterdir())
    assert (model.h, model.calls) == (None, 0)


class Sums(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.ones(2))

    def forward(self, x):
        self.total.add_(x)
        return self.total * 2


class SumsThroughData(Sums):
    def forward(self, x):
        self.total.data = self.total + x
        return self.total * 2


@each_exporter
@pytest.mark.parametrize("kind", [Sums, SumsThroughData])
def test_a_buffer_starts_at_its_value_and_keeps_that(dynamo, kind):
    file = exported(model := kind(), (torch.ones(2),), dynamo)
    assert names(file.graph.input) == ["x" if dynamo else "input0", "total"]
    assert model.total.tolist() == [1, 1]
    assert [end.tolist() for end in runner(file)(torch.ones(2), torch.ones(2))] == [[4, 4], [2, 2]]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript compiler")
def test_a_scripted_module_that_writes_to_a_buffer_is_refused():
    with pytest.raises(torch.onnx.OnnxExporterError, match="state in total,"):
        exported(torch.jit.script(Sums()), (torch.ones(2),), dynamo=False)


def test_a_program_that_writes_to_a_buffer_is_refused():
    example = (torch.ones(2),)
    with shims.applied("onnx"), pytest.raises(torch.onnx.OnnxExporterError, match="state in total,"):
        torch.onnx.export(torch.export.export(Sums(), example))
