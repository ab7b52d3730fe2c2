"""The usages of `validate` under all shims, and what else outlives a block."""

import io
from functools import partial

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.export import Dim

from conformance import shims
from conformance.harness.core.verdicts import Verdict
from conformance.harness.workflows.harmed_usages import is_worse
from conformance.shims.kernels.tracing import result_dtypes
from conformance.shims.usages import programs, routes
from conformance.shims.usages.catalog import USAGES

block = partial(shims.applied, "all")
LENGTH = Dim("length")
# Stock PyTorch refuses to export these. All other usages must be right.
REFUSED = {
    "loop-named-length-late-second-derivative": "",
    "loop-named-length-late-tangent": "forward AD",
    "loop-named-length-late-inductor": "HOP: non torch.Tensor leaf",
    "named-length-late-second-derivative": "derivative for aten::copy is not implemented",
    "named-length-late-tangent": "forward AD",
    "late-decomposed-length": "data-dependent",
    "late-aoti-length": "data-dependent",
}
COMPILES_CPP = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def marks(name, usage):
    if name.startswith("loop-"):
        return [] if name in ("loop-aten-only", "loop-named-length-late-gradients") else COMPILES_CPP
    return COMPILES_CPP if usage.target == "inductor" else []


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks(name, use)) for name, use in USAGES.items()])
def test_a_usage_is_right_or_refused(name):
    verdict, message = USAGES[name].outcome(block)
    assert verdict == ("error" if name in REFUSED else "pass") and REFUSED.get(name, "") in message, message


def test_what_counts_as_worse():
    verdicts = Verdict.PASS, Verdict.ERROR, Verdict.WRONG
    worse = {(shimmed, stock) for shimmed in verdicts for stock in verdicts if is_worse(shimmed, stock)}
    assert worse == {("error", "pass"), ("wrong", "pass"), ("wrong", "error")}


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue()))


class Strided(programs.Dense):
    def forward(self, x):
        return super().forward(x[:, ::2])


class WithoutGradients(programs.Dense):
    def forward(self, x):
        with torch.no_grad():  # which export records as a graph within the graph
            output = super().forward(x)
        return 2 * output


class Branching(programs.Dense):
    def forward(self, x):
        def run(x):
            return self.rnn(x)[0].contiguous()

        return (
            torch.cond(x.sum() > 0, run, lambda x: -run(x), (x,)) if torch.compiler.is_compiling() else self.either(x)
        )

    def either(self, x):
        return super().forward(x) * x.sum().sign()


@pytest.mark.parametrize("kind", [programs.Dense, Strided, WithoutGradients, Branching])
def test_a_dynamic_length_is_kept_with_the_shims_and_refused_without(kind):
    strict = kind is programs.Dense
    model, x, other = kind(), torch.randn(2, 6, 3), torch.randn(2, 9, 3)
    with block():
        program = reloaded(torch.export.export(model, (x,), dynamic_shapes=({1: Dim.DYNAMIC},), strict=strict))
        torch.testing.assert_close(program.run_decompositions().module()(other), model(other))
    torch.testing.assert_close(program.module()(other), model(other))
    with pytest.raises(Exception, match="Stock PyTorch would unroll this RNN"):
        program.run_decompositions()


@pytest.mark.parametrize("strict", [False, True])
def test_dim_auto_fixes_the_length_as_stock_pytorch_does_and_not_the_batch(strict):
    model, x, other = programs.Dense(), torch.randn(2, 4, 3), torch.randn(5, 4, 3)
    with block():
        program = torch.export.export(model, (x,), dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO},), strict=strict)
    torch.testing.assert_close(program.run_decompositions().module()(other), model(other))


@pytest.mark.parametrize("kind", [nn.GRU, partial(nn.LSTM, proj_size=2)], ids=["gru", "lstmp"])
def test_exported_dropout_has_eagers_masks_after_a_late_decomposition(kind):
    rnn, x = kind(3, 4, 3, dropout=0.5, bidirectional=True, batch_first=True), torch.randn(5, 2, 3)
    with shims.applied("dropout"):
        program = reloaded(torch.export.export(rnn, (x,)))
    results = []
    for run in (rnn, program.module(), program.run_decompositions().module()):
        torch.manual_seed(1)
        results.append(run(x))
    torch.testing.assert_close(results[1:], [results[0]] * 2)


KINDS = [partial(nn.RNN, nonlinearity="relu"), nn.GRU, partial(nn.LSTM, proj_size=2)]


@pytest.mark.parametrize("kind", KINDS, ids=["relu", "gru", "lstmp"])
def test_a_scan_keeps_its_first_derivative_after_the_block(kind):
    model, x = programs.Dense(kind, bidirectional=True), torch.randn(2, 3, 3)
    module, other = routes.exported(LENGTH, routes.as_module, decomposed=True)(model, x, block), torch.randn(2, 5, 3)
    torch.testing.assert_close(programs.gradients(module, other), programs.gradients(model, other))


class Chain(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnns = nn.ModuleList(kind(4, 4, batch_first=True) for kind in (nn.GRU, KINDS[0], nn.LSTM))

    def forward(self, x):
        for rnn in self.rnns:
            x = rnn(x)[0]
        return x


@pytest.mark.slow
@pytest.mark.long
def test_inductor_trains_a_scan_whichever_arguments_its_loops_overwrite(monkeypatch):
    """Before torch 2.16, which those are depends on the graph around the loop. Here it may take any."""
    from torch._inductor.graph import SubgraphLowering

    def init(body, *arguments, stock=SubgraphLowering.__init__, **options):
        stock(body, *arguments, **options)
        body.bw_donated_idxs = list(range(100))

    model, x = Chain(), torch.randn(2, 3, 4)
    compiled = routes.exported(LENGTH, routes.by_inductor, decomposed=True)(model, x, block)
    monkeypatch.setattr(SubgraphLowering, "__init__", init)
    monkeypatch.setattr(torch._inductor.config, "force_disable_caches", True)
    torch.testing.assert_close(programs.gradients(compiled, x), programs.gradients(model, x), rtol=1e-4, atol=1e-4)


def test_eager_and_compiled_calls_run_a_parametrization_equally_often():
    def states(compile):
        torch.manual_seed(0)
        model, x = programs.spectral(), torch.randn(2, 2, 3)
        for run in (compile(model), model, compile(model)):
            run(x)
        return model.state_dict()

    expected = states(lambda model: model)
    with block():
        torch.testing.assert_close(states(partial(torch.compile, backend="aot_eager", fullgraph=True)), expected)


def test_a_foreign_back_end_keeps_a_length_that_is_marked_as_dynamic():
    model, graphs = programs.Dense(), []
    backend = routes.aot_autograd(fw_compiler=lambda graph, inputs: graphs.append(graph) or graph)
    with block(), torch.no_grad():
        for length in (4, 7):
            torch._dynamo.mark_dynamic(x := torch.randn(2, length, 3), 1)
            torch.testing.assert_close(torch.compile(model, backend=backend)(x), model(x))
    assert len(graphs) == 1


@pytest.mark.parametrize(("cudnn", "expected"), [(True, torch.float16), (False, torch.bfloat16)])
def test_cudnn_autocasts_to_float16_whatever_was_asked(monkeypatch, cudnn, expected):
    monkeypatch.setattr(torch.backends.cudnn, "is_available", lambda: cudnn)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: True)
    monkeypatch.setattr(torch, "get_autocast_dtype", lambda device: torch.bfloat16)
    with FakeTensorMode():
        x = torch.empty(2, 2, 2, device="cuda")
    assert result_dtypes("lstm", x, [x, x], projected=False) == [expected] * 3
