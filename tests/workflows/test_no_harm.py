"""Programs that the grammar does not write, and that stock PyTorch gets right. So must the shims."""

import copy
import io
import math
import threading

import onnx
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils import rnn as packing
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from conformance import shims
from conformance.evidence import load_in_onnx_runtime
from conformance.harness.core.values import leaves

each_type = pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])


@pytest.fixture(autouse=True)
def shimmed():
    torch.manual_seed(0)
    with shims.applied("all"):
        yield


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True, **options})


def gradients(results, rnn, **options):
    return torch.autograd.grad(sum(end.abs().square().sum() for end in leaves(results)), rnn.parameters(), **options)


def test_an_lstm_may_have_its_results_changed_although_eagers_may_not():
    rnn, x = nn.LSTM(3, 4, batch_first=True), torch.randn(2, 5, 3)
    results = compiled(rnn)(x)
    changed = [result.add_(1) for result in leaves(results)]
    torch.testing.assert_close(gradients(changed, rnn), gradients([end + 1 for end in leaves(rnn(x))], rnn))


@each_type
def test_a_second_backward_pass_and_copies_of_saved_tensors(kind):
    rnn, x = kind(3, 4), torch.randn(5, 2, 3)
    run, expected = compiled(rnn), gradients(rnn(x), rnn)
    results = run(x)
    for _ in range(2):
        torch.testing.assert_close(gradients(results, rnn, retain_graph=True), expected)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        torch.testing.assert_close(gradients(run(x), rnn), expected)


@pytest.mark.parametrize("inside", [False, True])
def test_checkpoints(inside):
    rnn, x = nn.LSTM(3, 4), torch.randn(5, 2, 3)
    inner = rnn if inside else compiled(rnn)

    def run(x):
        return checkpoint(inner, x, use_reentrant=False)

    torch.testing.assert_close(gradients((compiled(run) if inside else run)(x), rnn), gradients(rnn(x), rnn))


def test_complex_numbers():
    rnn, x = nn.RNN(3, 4, dtype=torch.complex128), torch.randn(2, 2, 3, dtype=torch.complex128)
    torch.testing.assert_close(gradients(compiled(rnn)(x), rnn), gradients(rnn(x), rnn))


def test_a_tensor_subclass():
    rnn, x = nn.GRU(3, 4), TwoTensor(torch.randn(2, 2, 3), torch.randn(2, 2, 3))
    torch.testing.assert_close(compiled(rnn)(x)[0].b, rnn(x.b)[0])


def test_a_hessian():
    rnn, x = nn.GRU(2, 2), torch.randn(2, 1, 2)
    hessian = torch.func.jacrev(torch.func.jacrev(lambda x: rnn(x)[1].square().sum()))
    torch.testing.assert_close(compiled(hessian)(x), hessian(x))


def test_other_weights_by_functional_call():
    rnn, x = nn.GRU(3, 4), torch.randn(2, 2, 3)
    other = {name: -weight.detach() for name, weight in rnn.named_parameters()}
    before = rnn(x)

    def run(weights, x):
        return torch.func.functional_call(rnn, weights, (x,))

    torch.testing.assert_close(compiled(run, fullgraph=False)(other, x), run(other, x))
    torch.testing.assert_close(rnn(x), before)


@each_type
def test_flops_counted_without_data(kind):
    def count():
        with torch._subclasses.FakeTensorMode(), torch.inference_mode(), FlopCounterMode(display=False) as counter:
            kind(3, 4)(torch.randn(5, 2, 3))
        return counter.get_total_flops()

    with shims.suspended():
        expected = count()
    assert count() == expected


def test_another_thread_has_the_shims():
    rnn, x, found = nn.GRU(3, 4), torch.randn(2, 2, 3), []
    thread = threading.Thread(target=lambda: found.append(compiled(rnn)(x)))
    thread.start()
    thread.join()
    torch.testing.assert_close(found, [rnn(x)])


def test_export_leaves_the_module_with_its_own_weights():
    rnn, x = nn.LSTM(3, 4, 2), torch.randn(2, 2, 3)
    torch.export.export(rnn, (x,))
    assert all(held is weight for held, weight in zip(rnn._flat_weights, rnn.parameters(), strict=True))
    torch.testing.assert_close(copy.deepcopy(rnn)(x), rnn(x))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_lists_of_lengths_by_keyword(fullgraph):
    rnn = nn.GRU(3, 4)

    def run(x, lengths):
        packed = rnn(packing.pack_padded_sequence(x, lengths=lengths, enforce_sorted=False))[0]
        return packing.pad_packed_sequence(packed)

    ours = compiled(run, fullgraph=fullgraph)
    for length in range(1, 12):
        arguments = torch.randn(12, 3, 3), (length, 12, 1 + length % 3)
        torch.testing.assert_close(ours(*arguments), run(*arguments))


class Listing(nn.GRU):
    def forward(self, first, second):
        return packing.unpack_sequence(super().forward(packing.pack_sequence([first, second]))[0])


@pytest.mark.parametrize("unpack", [packing.pad_packed_sequence, packing.unpack_sequence])
def test_packing_a_single_step(unpack):
    def program(x, lengths):
        return unpack(rnn(packing.pack_padded_sequence(x, lengths))[0])

    rnn, inputs = nn.GRU(3, 4), (torch.randn(1, 2, 3), torch.tensor([1, 1]))
    torch.testing.assert_close(compiled(program)(*inputs), program(*inputs))


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_single_length_that_the_trace_knows(by_hand):
    def program(x):
        packed = packing.PackedSequence(x, torch.tensor([1])) if by_hand else packing.pack_sequence([x])
        padded, lengths = packing.pad_packed_sequence(rnn(packed)[0])
        return padded, lengths, padded * lengths.item()

    rnn, x = nn.GRU(3, 4), torch.randn(1, 3)
    torch.testing.assert_close(compiled(program)(x), program(x))


@pytest.mark.parametrize("strict", [False, True])
def test_sorted_sequences_of_any_lengths_export(strict):
    model, shapes = Listing(3, 4), ({0: Dim("first")}, {0: Dim("second")})
    program = torch.export.export(model, (torch.randn(5, 3), torch.randn(3, 3)), dynamic_shapes=shapes, strict=strict)
    arguments = torch.randn(7, 3), torch.randn(7, 3)
    torch.testing.assert_close(program.module()(*arguments), model(*arguments))


def test_a_saved_program_takes_and_gives_a_packed_sequence_of_any_size():
    def packed(*lengths):
        return packing.pack_sequence([torch.randn(length, 3) for length in lengths], enforce_sorted=False)

    rnn, example, sizes = nn.LSTM(3, 4), packed(2, 5, 3), torch.export.ShapesCollection()
    for part in example:
        sizes[part] = {0: Dim.DYNAMIC}
    torch.export.save(torch.export.export(rnn, (example,), dynamic_shapes=sizes), file := io.BytesIO())
    output, state = torch.export.load(file).module()(other := packed(7, 1, 2, 4))
    assert isinstance(output, packing.PackedSequence)
    torch.testing.assert_close((output, state), rnn(other))


def through_onnx(model, inputs, folder, **options):
    torch.onnx.export(model.eval(), inputs, path := str(folder / "model.onnx"), dynamo=True, **options)
    return [torch.tensor(result) for result in load_in_onnx_runtime(path)(*(x.numpy() for x in inputs))]


@pytest.mark.parametrize("nonlinearity", ["tanh", "relu"])
@pytest.mark.parametrize("place", ["x", "h", "weight_ih_l0", "weight_hh_l0_reverse", "bias_hh_l0"])
def test_a_native_rnn_node_keeps_nan_as_unrolled_steps_do(nonlinearity, place, tmp_path):
    rnn = nn.RNN(3, 4, nonlinearity=nonlinearity, bidirectional=True).requires_grad_(False)
    tensors = {"x": torch.randn(4, 2, 3), "h": torch.randn(2, 2, 4), **dict(rnn.named_parameters())}
    tensors[place].view(-1)[tensors[place].numel() // 2] = torch.nan
    inputs = tensors["x"], tensors["h"]
    torch.testing.assert_close(through_onnx(rnn, inputs, tmp_path), list(rnn(*inputs)), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_putting_nan_back_stores_no_weight_twice(dtype, tmp_path):
    rnn = nn.RNN(24, 32, nonlinearity="relu", bidirectional=True, dtype=dtype).eval()
    torch.onnx.export(rnn, (torch.randn(4, 2, 24, dtype=dtype),), tmp_path / "model.onnx", verbose=False)
    stored = sum(math.prod(weight.dims) for weight in onnx.load(tmp_path / "model.onnx").graph.initializer)
    assert stored < 1.25 * sum(map(torch.numel, rnn.parameters()))


def test_very_large_weights_are_initializers(tmp_path):
    rnn, x = nn.LSTM(600, 520, bidirectional=True), torch.randn(1, 1, 600)
    torch.testing.assert_close(through_onnx(rnn, (x,), tmp_path), leaves(rnn(x)))
    graph = onnx.load(tmp_path / "model.onnx").graph
    (node,) = (node for node in graph.node if node.op_type == "LSTM")
    assert set(node.input[1:4]) <= {weight.name for weight in graph.initializer}
    assert sum(len(weight.raw_data) for weight in graph.initializer) < 4.1 * sum(map(torch.numel, rnn.parameters()))


def test_the_module_gets_its_weights_back_after_a_compiled_functional_call():
    rnn, x = nn.GRU(3, 4), torch.randn(2, 2, 3)
    before, other = rnn(x), {name: -weight.detach() for name, weight in rnn.named_parameters()}
    found = compiled(lambda x: torch.func.functional_call(rnn, other, (x,)), fullgraph=False)(x)
    torch.testing.assert_close(rnn(x), before)
    torch.testing.assert_close(found, torch.func.functional_call(rnn, other, (x,)))


def test_a_list_of_weights_that_its_user_wrote_to():
    rnn, x = nn.GRU(3, 4), torch.randn(2, 2, 3)
    rnn._flat_weights[1] = torch.zeros(12, 4)
    torch.testing.assert_close(rnn(x), compiled(rnn)(x))


def test_a_decomposed_program_of_fixed_length_has_every_derivative():
    rnn, x = nn.GRU(3, 4), torch.randn(3, 2, 3, requires_grad=True)

    def derivatives(module):
        (slope,) = torch.autograd.grad(module(x)[0].sum(), x, create_graph=True)
        return gradients(slope, module), torch.func.jvp(lambda x: module(x)[0], (x,), (x,))

    torch.testing.assert_close(
        derivatives(torch.export.export(rnn, (x,)).run_decompositions().module()), derivatives(rnn)
    )


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_no_two_gradients_share_memory(backend):
    rnn = nn.RNN(3, 4)
    found = gradients(compiled(rnn, backend=backend)(torch.randn(2, 2, 3)), rnn)
    assert len({gradient.data_ptr() for gradient in found}) == 4


@pytest.mark.parametrize("packed", [False, True])
@each_type
def test_autocast_gives_eagers_dtypes(kind, packed):
    rnn, x = kind(3, 4, 2), torch.randn(3, 2, 3)
    given = packing.pack_padded_sequence(x, [3, 2]) if packed else x
    with torch.autocast("cpu"), torch.backends.mkldnn.flags(enabled=False):
        torch.testing.assert_close(compiled(rnn)(given), rnn(given), rtol=0.05, atol=0.05)


class UnderAutocast(nn.LSTM):
    def forward(self, x):
        with torch.autocast("cpu"):
            output, (h, c) = super().forward(x)
        return output, h, c, (2 * output).float()


@pytest.mark.parametrize(("onednn", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_export_records_the_dtypes_that_an_lstm_has_under_autocast(onednn, dtype):
    x = torch.randn(3, 2, 3)
    with torch.backends.mkldnn.flags(enabled=onednn):
        program = torch.export.export(UnderAutocast(3, 4, 2), (x,))
    recorded = [result.meta["val"].dtype for result in program.graph.output_node().args[0]]
    decomposed = program.run_decompositions().module()(x)
    assert recorded == [result.dtype for result in decomposed] == [dtype] * 3 + [torch.float32]


def test_an_lstm_under_autocast_still_runs_on_onnx_runtime(tmp_path):
    model, x = UnderAutocast(3, 4, 2).eval(), torch.randn(3, 2, 3)
    torch.onnx.export(model, (x,), tmp_path / "model.onnx")
    found = load_in_onnx_runtime(str(tmp_path / "model.onnx"))(x.numpy())[-1]
    torch.testing.assert_close(torch.as_tensor(found), 2 * nn.LSTM.forward(model, x)[0], rtol=0.05, atol=0.05)


@each_type
def test_a_graph_is_retained_after_one_was_not_and_a_jacobian_is_vectorized(kind):
    rnn, x = kind(3, 4, 2), torch.randn(2, 1, 3, requires_grad=True)
    run = compiled(rnn)
    torch.testing.assert_close(gradients(run(x), rnn), gradients(run(x), rnn, retain_graph=True))
    found, expected = (
        torch.autograd.functional.jacobian(lambda x, f=f: f(x)[0], x, vectorize=f is run) for f in (run, rnn)
    )
    torch.testing.assert_close(found, expected)


class Keeps(nn.Module):
    def __init__(self, result):
        super().__init__()
        self.rnn, self.h, self.result = nn.GRU(3, 4), nn.Buffer(torch.zeros(1, 2, 4)), result

    def forward(self, x):
        h = self.rnn(x, self.h)[1]
        written = self.h.copy_(h)
        return {"state": h, "buffer": self.h, "written": written}[self.result]


@pytest.mark.parametrize("result", ["state", "buffer", "written"])
@torch.no_grad()
def test_a_decomposed_program_returns_its_buffer_only_if_the_model_does(result):
    model, x = Keeps(result), torch.randn(5, 2, 3)
    program = torch.export.export(copy.deepcopy(model), (x,), dynamic_shapes=({0: Dim("length")},))
    torch.export.save(program.run_decompositions().run_decompositions(), file := io.BytesIO())
    module = torch.export.load(io.BytesIO(file.getvalue())).module()
    torch.testing.assert_close([module(x), module(x[:3]), module.h], [model(x), model(x[:3]), model.h])
