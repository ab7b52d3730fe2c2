"""Ordinary programs under `shims.applied("all")`. Everything here is imported and built before the shims are on."""

import copy
import re

import onnx
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from conformance import shims
from conformance.evidence import load_in_onnx_runtime
from conformance.harness.core.values import leaves
from conformance.harness.pytorch import compat
from tests.conftest import ROOT
from tests.shims import test_aten_only as aten_only


class Flattening(nn.GRU):
    def forward(self, x, state=None):
        self.flatten_parameters()
        return super().forward(x, state)


class Dense(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = Flattening(4, 6, 2, batch_first=True, bidirectional=True)
        self.lstm, self.rnn = nn.LSTM(12, 7, batch_first=True), nn.RNN(7, 5, batch_first=True)

    def forward(self, x):
        return self.rnn(self.lstm(self.gru(x)[0])[0])[0]


class Classifier(nn.Module):
    """Packs, works on the packed data, unpacks with and without total_length, and uses the final state."""

    def __init__(self, enforce_sorted):
        super().__init__()
        self.enforce_sorted = enforce_sorted
        self.lstm = nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True)
        self.gru, self.head = nn.GRU(12, 5), nn.Linear(12, 3)

    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=self.enforce_sorted)
        packed, (h, _) = self.lstm(packed)
        trimmed, _ = pad_packed_sequence(packed, batch_first=True)
        second, _ = self.gru(packed._replace(data=packed.data.relu()))
        whole, sizes = pad_packed_sequence(second, batch_first=True, padding_value=2.0, total_length=x.size(1))
        return self.head(torch.cat([h[-2], h[-1]], 1)), self.head(trimmed), whole.sum(1) / sizes[:, None]


def batch(length, size=3):
    return (torch.randn(size, length, 4),)


def ragged(length, *lengths):
    return (*batch(length, len(lengths)), torch.tensor(lengths))


LENGTH, BATCH = Dim("length"), Dim("batch")
PROGRAMS = {
    "dense": (Dense(), [batch(5), batch(9, 2), batch(1)], ({0: BATCH, 1: LENGTH},)),
    **{
        name: (
            Classifier(name == "sorted"),
            [ragged(5, 5, 3, 2), ragged(9, 7, 7, 4, 1) if name == "sorted" else ragged(9, 4, 7, 1, 6)],
            ({0: BATCH, 1: LENGTH}, {0: BATCH}),
        )
        for name in ("sorted", "unsorted")
    },
}
PACKED_CALLS = [aten_only.ragged(3, 2, 3), aten_only.ragged(6, 2, 5, 1, 3), aten_only.ragged(2, 1, 1)]
each_program = pytest.mark.parametrize(("model", "calls", "shapes"), PROGRAMS.values(), ids=PROGRAMS)


@pytest.fixture
def shimmed():
    with shims.applied("all"):
        yield


def assert_like_eager(run, model, calls):
    for inputs in calls:
        got = [torch.as_tensor(result) for result in leaves(run(*inputs))]
        torch.testing.assert_close(got, leaves(model(*inputs)), rtol=1e-4, atol=1e-5)


@each_program
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=[pytest.mark.slow, pytest.mark.long])])
def test_trains_with_fullgraph(shimmed, model, calls, shapes, backend):
    ours, theirs = copy.deepcopy(model), copy.deepcopy(model)
    for run, owner in ((torch.compile(ours, fullgraph=True, backend=backend), ours), (theirs, theirs)):
        optimizer = torch.optim.SGD(owner.parameters(), lr=0.1)
        for inputs in calls[:2]:
            optimizer.zero_grad()
            sum(result.square().mean() for result in leaves(run(*inputs))).backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@each_program
@pytest.mark.parametrize("strict", [False, True])
def test_exports_with_dynamic_sizes(shimmed, model, calls, shapes, strict):
    program = torch.export.export(model.eval(), calls[0], dynamic_shapes=shapes, strict=strict)
    assert_like_eager(program.module(), model, calls)
    assert_like_eager(program.run_decompositions().module(), model, calls)


@each_program
def test_goes_to_onnx_in_standard_operators(shimmed, model, calls, shapes, tmp_path):
    path = str(tmp_path / "model.onnx")
    torch.onnx.export(model.eval(), calls[0], path, dynamo=True, dynamic_shapes=shapes)
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    run = load_in_onnx_runtime(path)
    assert_like_eager(lambda *inputs: run(*(tensor.numpy() for tensor in inputs)), model, calls)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "calls", "shapes"),
    [PROGRAMS["dense"], (aten_only.Packs(nn.LSTM), PACKED_CALLS, aten_only.SHAPES)],
    ids=["dense", "packed"],
)
def test_files_run_without_this_package(python, tmp_path, model, calls, shapes):
    with shims.applied("all"):
        program = torch.export.export(model.eval(), calls[0], dynamic_shapes=shapes)
        torch.export.save(program, tmp_path / "program.pt2")
        torch.export.save(program.run_decompositions(), tmp_path / "core.pt2")
        compat.aoti_compile(program, tmp_path / "aoti.pt2")
    with torch.no_grad():
        torch.save([(inputs, model(*inputs)) for inputs in calls], tmp_path / "calls.pt")
    script = """
import sys, torch, torch._inductor.codecache
sys.modules["conformance"] = None
runs = [torch.export.load(name).module() for name in ("program.pt2", "core.pt2")]
for run in [*runs, torch._inductor.aoti_load_package("aoti.pt2")]:
    for inputs, expected in torch.load("calls.pt"):
        torch.testing.assert_close(run(*inputs), expected)
print("all three ran")
"""
    done = python("-c", script)
    assert "all three ran" in done.output, done.output


@pytest.mark.slow
@pytest.mark.long
def test_aoti_takes_an_activation_straight_after_an_rnn(tmp_path):
    class Activated(nn.RNN):
        def forward(self, x):
            return super().forward(x)[0].sigmoid()

    model, x, path = Activated(4, 6).eval(), torch.randn(3, 2, 4), str(tmp_path / "aoti.pt2")
    with shims.applied("rolled"):
        compat.aoti_compile(torch.export.export(model, (x,)), path)
    torch.testing.assert_close(compat.aoti_load(path)(x), model(x))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_inductor_trains_a_stack_of_any_length_without_compiling_cpp(kind):
    """The C++ compiler would take ten times as long as everything else."""
    from torch._inductor.utils import run_and_get_code

    rnn = kind(4, 6, 2)
    with shims.applied("all"):
        compiled = torch.compile(rnn, fullgraph=True, dynamic=True)
        for length in (5, 9):
            x = torch.randn(length, 3, 4)

            def gradients(run, x=x):
                return torch.autograd.grad(sum(end.square().sum() for end in leaves(run(x))), rnn.parameters())

            got, code = run_and_get_code(gradients, compiled)
            torch.testing.assert_close(got, gradients(rnn), rtol=1e-4, atol=1e-4)
            assert code and not any("cpp_fused" in source for source in code)


def test_onnx_runtime_loads_a_transposed_half_precision_projection(judge):
    case = "rnn/options/lstmp-bi-l1-bf16-nobias-batchfirst-unbatched-nostate"
    assert judge(case, "onnx", shims=["all"]).verdict == "pass"


@pytest.mark.parametrize("file", ["cell_loop.py", "scanned_cell.py"])
def test_the_docs_loop_over_a_cell_takes_any_length(file):
    page, names = (ROOT / "docs" / "loops.md").read_text(), {}
    exec(re.search(rf"```python\n(# {file}.*?)```", page, re.DOTALL)[1], names)
    module, x = names["program"].module(), torch.randn(7, 3, 4)
    rnn = nn.GRU(4, 6)
    rnn.load_state_dict({f"{name.removeprefix('cell.')}_l0": value for name, value in module.state_dict().items()})
    torch.testing.assert_close(module(x, torch.zeros(3, 6))[1], rnn(x)[0])
