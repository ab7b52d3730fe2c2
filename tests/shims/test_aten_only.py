"""Under the shims, an exported program and another vendor's back end get none of this package's operators."""

import io
from functools import partial

import pytest
import torch
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from conformance import shims
from conformance.evidence import load_in_onnx_runtime
from conformance.harness.core.values import leaves
from conformance.harness.pytorch import compat
from conformance.harness.targets.routes.profiling import arithmetic

WHOLE = {"aten._pack_padded_sequence.default", "aten.lstm.data", "aten._pad_packed_sequence.default"}
BATCH = Dim("batch")
SHAPES = ({0: BATCH, 1: Dim("length")}, {0: BATCH})
LSTM, RELU = partial(nn.LSTM, bidirectional=True), partial(nn.RNN, nonlinearity="relu", bidirectional=True)


class Packs(nn.Module):
    def __init__(self, kind=LSTM, enforce_sorted=False):
        super().__init__()
        self.rnn, self.enforce_sorted = kind(2, 3, batch_first=True), enforce_sorted

    def forward(self, x, lengths):
        packed, state = self.rnn(pack_padded_sequence(x, lengths, True, self.enforce_sorted))
        return pad_packed_sequence(packed), pad_packed_sequence(packed, True, -1.0, x.size(1))[0], state


def ragged(length, *lengths):
    return torch.randn(len(lengths), length, 2), torch.tensor(lengths)


def with_gradients(run, owner, x, *others):
    results = leaves(run(x := x.clone().requires_grad_(), *others))
    loss = sum(result.sin().sum() for result in results if result.is_floating_point())
    return results, torch.autograd.grad(loss, [x, *owner.parameters()])


def operators(root):
    graphs = [module.graph for module in root.modules() if isinstance(module, torch.fx.GraphModule)]
    targets = [node.target for graph in graphs for node in graph.nodes if hasattr(node.target, "namespace")]
    return {
        str(target) if target.namespace == "aten" else f"{target.namespace}::{target.__name__}" for target in targets
    }


def beyond_aten(names):
    return {name for name in names if not name.startswith(("aten.", "prims::"))}


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue()))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_program_that_packs_holds_atens_whole_operators(strict):
    model, other = Packs(), ragged(6, 2, 5, 1, 3)
    with shims.applied("all"):
        program = reloaded(torch.export.export(model, ragged(3, 2, 3), dynamic_shapes=SHAPES, strict=strict))
    held, module = operators(program.graph_module), program.module()
    assert held > WHOLE and not beyond_aten(held)
    torch.testing.assert_close(with_gradients(module, module, *other), with_gradients(model, model, *other))
    assert arithmetic(lambda: module(*other))[1] == arithmetic(lambda: model(*other))[1]


@pytest.mark.parametrize(
    ("kind", "shapes"), [(nn.GRU, None), pytest.param(LSTM, SHAPES, marks=pytest.mark.long)], ids=["fixed", "dynamic"]
)
def test_a_decomposed_one_holds_steps_and_refuses_bad_lengths(kind, shapes):
    model, other = Packs(kind, enforce_sorted=True), ragged(6, 5, 2, 1) if shapes else ragged(3, 2, 1)
    with shims.applied("all"):
        program = reloaded(torch.export.export(model, ragged(3, 3, 2), dynamic_shapes=shapes))
        program = reloaded(program.run_decompositions())
    held, module = operators(program.graph_module), program.module()
    assert beyond_aten(held) == ({"higher_order::scan"} if shapes else set())
    assert not [name for name in held if "pack" in name or name.endswith(".data")]
    torch.testing.assert_close(with_gradients(module, module, *other), with_gradients(model, model, *other))
    for lengths in ((1, 2), (2, 0), (4, 1)):
        with pytest.raises(RuntimeError, match="lengths must be sorted"):
            module(*ragged(3, *lengths))


def compiled(model, **options):
    """It, and the operators that its back end has been handed: by Dynamo, and by AOTAutograd."""
    handed = set()

    def vendor(graph, inputs):
        handed.update(operators(graph))
        return make_boxed_func(graph)

    def back_end(graph, inputs):
        assert not beyond_aten(operators(graph))
        return aot_autograd(fw_compiler=vendor, **options)(graph, inputs)

    return torch.compile(model, backend=back_end, fullgraph=True), handed


def marked(inputs):
    compat.mark_dynamic(inputs[0], 1)
    return inputs


@torch.no_grad()
def test_a_back_end_gets_whole_operators_for_inference():
    model = Packs()
    with shims.applied("all"):
        run, handed = compiled(model)
        for inputs in (marked(ragged(3, 2, 3)), ragged(5, 4, 1)):
            torch.testing.assert_close(run(*inputs), model(*inputs))
        assert handed > WHOLE and not beyond_aten(handed)
        assert arithmetic(lambda: run(*inputs))[1] == arithmetic(lambda: model(*inputs))[1]


@pytest.mark.parametrize("decomposes", [False, True])
@torch.no_grad()
def test_a_marked_length_is_one_operator_unless_the_back_end_decomposes_that(decomposes):
    rnn = nn.GRU(2, 3, batch_first=True)
    with shims.applied("all"):
        table = torch._decomp.get_decompositions([torch.ops.aten.gru] if decomposes else [])
        run, handed = compiled(rnn, decompositions=table)
        for (x,) in (marked(ragged(4, 1, 1)[:1]), ragged(6, 1, 1)[:1]):
            torch.testing.assert_close(run(x), rnn(x))
    assert ("aten.gru.input" in handed) != decomposes
    assert beyond_aten(handed) == ({"higher_order::scan"} if decomposes else set())


@pytest.mark.long
@pytest.mark.parametrize(("packs", "dynamic"), [(True, False), (True, True), (False, True)])
def test_a_back_end_trains_on_steps_or_on_scan(packs, dynamic):
    model = Packs(RELU) if packs else nn.LSTM(2, 3, batch_first=True)
    with shims.applied("all"):
        run, handed = compiled(model)

        def call(x, *lengths):
            return run(*marked((x, *lengths))) if dynamic else run(x, *lengths)

        for inputs in (ragged(4, 2, 3), ragged(5 if dynamic else 4, 4, 1)):
            inputs = inputs[: 1 + packs]
            torch.testing.assert_close(with_gradients(call, model, *inputs), with_gradients(model, model, *inputs))
    assert beyond_aten(handed) == ({"higher_order::scan"} if dynamic else set())


@pytest.mark.long
def test_a_saved_program_that_packs_goes_to_onnx_later(tmp_path):
    model, other, path = Packs(nn.GRU).eval(), ragged(6, 2, 5, 1, 3), str(tmp_path / "model.onnx")
    with shims.applied("all"):
        program = reloaded(torch.export.export(model, ragged(3, 2, 3), dynamic_shapes=SHAPES))
    with shims.applied("all"):
        torch.onnx.export(program, (), path, verbose=False)
    found = load_in_onnx_runtime(path)(*(tensor.numpy() for tensor in other))
    torch.testing.assert_close([torch.as_tensor(result) for result in found], leaves(model(*other)))


@pytest.mark.parametrize(("backend", "grows"), [("aot_eager", False), (lambda graph, inputs: graph, True)])
@torch.no_grad()
def test_the_requirement_on_unrolling_sees_what_that_back_end_would_get(backend, grows):
    sizes, rnn = [], nn.RNN(2, 2)

    def measure(graph, inputs):
        sizes.append(len(compat.lowered(graph, inputs, backend).graph.nodes))
        return graph

    with shims.applied("all"):
        for length in (2, 3):
            torch.compile(rnn, backend=measure, dynamic=False)(torch.zeros(length, 2, 2))
    assert (sizes[1] > sizes[0]) == grows
