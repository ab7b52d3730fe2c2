"""Evidence from ONNX Runtime. The stock wheel's Azure provider takes no node of these files, and contacts nothing."""

import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import InferenceSession
from onnxruntime.capi import _pybind_state as native
from torch import nn

from conformance.evidence import ExecutionProvider, load_in_onnx_runtime, watching_sessions
from conformance.evidence.onnx_nodes import Executed, rnn_arithmetic
from conformance.rnn.networks import AttentionDecoder, Detector, Recogniser
from tests.conftest import ROOT

CPU, IDLE, ABSENT = "CPUExecutionProvider", "AzureExecutionProvider", "QNNExecutionProvider"
needs_idle = pytest.mark.skipif(IDLE not in onnxruntime.get_available_providers(), reason=f"needs {IDLE}")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::torch.jit.TracerWarning")
X = np.ones((2, 2), np.float32)
LOOP = """(float[2,2] x) => (float[2,2] y) <int64 n = {3}, bool go = {1}> {
    y = Loop(n, go, x) <body = step (int64 i, bool c, float[2,2] h) => (bool d, float[2,2] next) {
        d = Identity(c)  j = Mul(i, i)  p = MatMul(h, x)  next = Tanh(p) }> }"""


def written(folder, graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}'), folder / "model.onnx")
    return str(folder / "model.onnx")


@pytest.fixture
def path(tmp_path):
    return written(tmp_path, LOOP)


@pytest.fixture
def fails_once(monkeypatch):
    """The next call fails as that of a provider whose device is lost."""

    def fail(*arguments):
        monkeypatch.undo()
        raise native.EPFail("the device is lost")

    monkeypatch.setattr(native.InferenceSession, "run", fail)
    monkeypatch.setattr(native.InferenceSession, "run_with_ort_values", fail)


def evidence(name, path, *arrays):
    provider = ExecutionProvider(name)
    provider.load(path)(*arrays)
    return provider.evidence()


class Mine(nn.RNN):
    pass


class Stacked(nn.Module):
    """A native node, a subclass that the dynamo exporter unrolls, and a head."""

    def __init__(self):
        super().__init__()
        self.gru, self.mine, self.head = nn.GRU(7, 5), Mine(5, 4), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.mine(self.gru(x)[0])[0]).sigmoid()


@needs_idle
@pytest.mark.parametrize(
    ("model", "shapes", "dynamo", "operators"),
    [
        (Recogniser, [(2, 1, 4, 6)], False, "LSTM"),
        (Detector, [(2, 8), (2, 2, 10)], False, "GRU"),
        (Detector, [(2, 8), (2, 2, 10)], True, "GRU"),
        (AttentionDecoder, [(2, 3, 7), (2, 2, 7)], False, "Add, GRU, Gemm, Mul, Sigmoid, Sub, Tanh"),
        (AttentionDecoder, [(2, 3, 7), (2, 2, 7)], True, "Add, GRU, Gemm, Mul, Sigmoid, Sub, Tanh"),
        (Stacked, [(2, 3, 7)], False, "GRU, RNN"),
        (Stacked, [(2, 3, 7)], True, "Add, GRU, Gemm, Tanh"),
    ],
)
def test_only_the_arithmetic_of_the_rnn_is_held_against_a_provider(tmp_path, model, shapes, dynamo, operators):
    inputs, path = tuple(torch.randn(shape) for shape in shapes), str(tmp_path / "model.onnx")
    torch.onnx.export(model().eval(), inputs, path, dynamo=dynamo, verbose=False)
    arrays = [tensor.numpy() for tensor in inputs]
    assert evidence(CPU, path, *arrays) is None
    assert evidence(IDLE, path, *arrays) == f"{CPU} ran the RNN's {operators}, in place of {IDLE}"


def test_a_head_is_told_from_a_cell_and_a_stranger_is_not_excused(tmp_path):
    path = str(tmp_path / "model.onnx")
    torch.onnx.export(AttentionDecoder().eval(), (torch.randn(2, 3, 7), torch.randn(2, 2, 7)), path, dynamo=False)
    counts = rnn_arithmetic(onnx.load(path))
    for name in ("/query/Gemm", "/query/Gemm/GemmActivationFusion", "fused /query/Gemm", "/query/Gemm_token_3"):
        assert not counts(Executed(name, "FusedGemm", CPU, {"float"}))
    for name in ("/cell/Gemm", "/cell_1/Gemm_1/GemmActivationFusion", "renamed", "/query/Gemm_9"):
        assert counts(Executed(name, "FusedGemm", CPU, {"float"}))
    assert counts(Executed("/cell/Gemm", "MatMulInteger", CPU, {"uint8", "int32"}))
    assert counts(Executed("/cell/Gemm", "Gemm", CPU, set()))
    assert not counts(Executed("/cell/Mul", "Mul", CPU, {"int64"}))
    assert not counts(Executed("renamed", "FusedConv", CPU, {"float"}))


def test_checks_around_a_native_node_are_not_the_rnn():
    nodes = [onnx.helper.make_node(op, [], [], f"/rnn/{op}") for op in ("LSTM", "IsNaN", "Add", "MatMul")]
    for size, counted in [(3, ["LSTM"]), (4, ["LSTM", "IsNaN", "Add", "MatMul"])]:
        counts = rnn_arithmetic(onnx.helper.make_model(onnx.helper.make_graph(nodes[:size], "g", [], [])))
        assert [n.op_type for n in nodes[:size] if counts(Executed(n.name, n.op_type, CPU, {"float"}))] == counted


@needs_idle
def test_arithmetic_in_a_subgraph_counts(path):
    assert evidence(IDLE, path, X) == f"{CPU} ran the RNN's MatMul, Tanh, in place of {IDLE}"


@needs_idle
def test_a_provider_that_ran_nothing_does_not_pass(tmp_path):
    path = written(tmp_path, "(float[2,2] x) => (float[2,2] y) { y = Transpose(x) }")
    assert evidence(IDLE, path, X) == f"ONNX Runtime's profile shows no node that {IDLE} ran"


@pytest.mark.parametrize("name", [ABSENT, "Mistyped"])
def test_an_absent_provider_is_named(path, name):
    assert evidence(name, path, X) == f"ONNX Runtime was asked for {name}, but the session has only {CPU}"


@needs_idle
def test_falling_back_during_a_call_is_seen(path, fails_once):
    assert evidence(IDLE, path, X) == f"ONNX Runtime fell back from {IDLE} to {CPU}"


@needs_idle
def test_every_session_is_judged_once_and_leaves_no_file(path, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    monkeypatch.chdir(scratch)
    provider = ExecutionProvider(CPU)
    provider.load(path)(X)
    provider.load(path, provider=IDLE)(X)
    provider.load(path)(X)
    assert IDLE in provider.evidence()
    assert provider.evidence() is None
    assert not list(scratch.iterdir())


@needs_idle
def test_a_failed_case_leaves_nothing_to_the_next(path):
    provider = ExecutionProvider(IDLE)
    with watching_sessions():
        provider.load(path)(X)
    assert provider.evidence() is None


def test_a_session_that_refused_its_only_call_is_no_fallback(path):
    provider = ExecutionProvider(CPU)
    with pytest.raises(native.InvalidArgument):
        provider.load(path)(X[0])
    assert provider.evidence() is None


def test_options_reach_the_provider_and_the_session(path, monkeypatch):
    seen = []

    def session(path, options, providers):
        seen.append((options.logid, providers))
        return InferenceSession(path, options)

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    provider = ExecutionProvider(ABSENT, {"a": "x", "b": 1}, configure=lambda options: setattr(options, "logid", "me"))
    provider.load(path, b=True, c={"d": 2})
    assert seen == [("me", [(ABSENT, {"a": "x", "b": "true", "c": '{"d": 2}'})])]
    with pytest.raises(TypeError, match="provider must be a name, such as CPUExecutionProvider, not 3"):
        provider.load(path, provider=3)


@pytest.mark.parametrize(("options", "use_tf32"), [({}, "0"), ({"use_tf32": 1}, "1")])
def test_the_cuda_provider_computes_in_float32_unless_it_is_asked_for_tf32(path, monkeypatch, options, use_tf32):
    seen = []

    def session(path, settings, providers):
        seen.extend(providers)
        return InferenceSession(path, settings, providers=[CPU])

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    ExecutionProvider(CPU).load(path, provider="CUDAExecutionProvider", **options)
    ExecutionProvider("CUDAExecutionProvider", options).load(path)
    assert seen == [("CUDAExecutionProvider", {"use_tf32": use_tf32})] * 2


@pytest.mark.parametrize("load", [load_in_onnx_runtime, ExecutionProvider(CPU).load])
def test_bfloat16_goes_in_and_out(tmp_path, load):
    path = written(tmp_path, "(bfloat16[2] x) => (bfloat16[2] y) { f = Cast<to=1>(x) n = Neg(f) y = Cast<to=16>(n) }")
    (result,) = load(path)(np.array([1.5, -3], ml_dtypes.bfloat16))
    assert (result.dtype, result.tolist()) == (ml_dtypes.bfloat16, [-1.5, 3])


@pytest.mark.parametrize(("options", "verdict"), [({}, "pass"), ({"provider": ABSENT}, "fallback")])
def test_the_shipped_target(judge, options, verdict):
    assert judge("rnn/values/gru-uni-l1-f32", "onnxruntime", options=options).verdict == verdict


@pytest.mark.parametrize("providers", [[ABSENT, CPU], [(ABSENT, {})], (ABSENT,)])
@pytest.mark.parametrize("later", [False, True])
def test_the_watch_sees_an_absent_provider(path, providers, later):
    with watching_sessions() as reason:
        if later:
            InferenceSession(path).set_providers(providers)
        else:
            InferenceSession(path, None, providers)
        assert reason() == f"ONNX Runtime was asked for {ABSENT}, but the session has only {CPU}"


@pytest.mark.parametrize("providers", [None, [], [CPU], [CPU, ABSENT]])
def test_the_watch_is_quiet_about_a_session_that_got_its_first_choice(path, providers):
    with watching_sessions() as reason:
        InferenceSession(path, providers=providers).run(None, {"x": X})
        assert reason() is None


@needs_idle
def test_the_watch_sees_an_older_session_fall_back(path, fails_once):
    session = InferenceSession(path, providers=[IDLE])
    with watching_sessions() as reason:
        session.run(None, {"x": X})
        assert reason() == f"ONNX Runtime fell back from {IDLE} to {CPU}"


def test_the_watch_restores_everything_after_an_error():
    before = dict(vars(InferenceSession)), list(sys.meta_path)
    with pytest.raises(KeyError), watching_sessions(), watching_sessions():
        raise KeyError
    assert (dict(vars(InferenceSession)), sys.meta_path) == before


def test_a_copy_works_alone_and_waits_for_the_import(python, path):
    script = f"""
import shutil, sys
shutil.copytree({str(ROOT / "conformance" / "evidence")!r}, "copied")
sys.modules["conformance"] = sys.modules["torch"] = None
from copied import watching_sessions
finders = list(sys.meta_path)
with watching_sessions() as reason:
    assert reason() is None
assert "onnxruntime" not in sys.modules and sys.meta_path == finders
with watching_sessions() as outer, watching_sessions() as reason:
    import onnxruntime
    onnxruntime.InferenceSession({path!r}, providers=[{ABSENT!r}])
    assert {ABSENT!r} in reason() and outer() == reason()
assert sys.meta_path == finders and not hasattr(onnxruntime.InferenceSession.__init__, "__wrapped__")
assert type(onnxruntime.__loader__).__name__ == type(onnxruntime.__spec__.loader).__name__ == "SourceFileLoader"
"""
    done = python("-c", script)
    assert done.status == 0, done.output
