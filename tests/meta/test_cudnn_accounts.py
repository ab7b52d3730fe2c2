"""A GPU operator's case gets one verdict, whether it is held to the account or to a kernel that behaves as ATen's."""

import itertools
from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch._subclasses.fake_tensor import DynamicOutputShapeException, FakeTensorMode

from conformance import shims
from conformance.harness.cases.catalog import catalog
from conformance.kit import KINDS, Outcome
from conformance.meta.agreement import call, converted, require_agreement
from conformance.meta.samples import OPERATORS
from conformance.meta.samples.base import Sample, find_operator, has_kernel
from conformance.shims import meta as shim
from conformance.shims.mechanism.patching import meta_kernels, separate_caches
from tests.support import gpu_stand_ins
from tests.support.gpu_stand_ins import KERNELS, standing_in

MODES = ("meta", "fake", "symbolic")
ON_GPU = [case.name for case in OPERATORS if case.arguments["operator"] in KERNELS]


def find(mode, name):
    return catalog()[f"meta/kernels/{mode}-{name}"]


def sample_of(case):
    options = dict(case.arguments)
    sampler, operator = options.pop("sampler"), options.pop("operator")
    return sampler(case, operator, **options)


def verdict(case):
    try:
        case.requirement(case, None, **case.arguments)
    except Outcome as outcome:
        return f"{outcome.verdict.value}: {outcome}"
    return "pass"


def verdict_both_ways(case):
    by_account = verdict(case)
    with standing_in() as calls:
        assert verdict(case) == by_account
    assert calls[case.arguments["operator"]] or by_account.startswith("error"), "the real kernel did not run"
    return by_account


@contextmanager
def changed(name, change):
    """The shim's kernel for an operator, with its results passed through `change`."""
    operator = find_operator(name)

    def kernel(*arguments):
        return change(shim.KERNELS[operator](*arguments), arguments)

    with separate_caches("changed"), meta_kernels({operator: kernel}):
        yield


def at(position, change):
    return lambda results, arguments: (*results[:position], change(results[position]), *results[position + 1 :])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ON_GPU)
def test_stock_gets_one_verdict_and_the_shim_passes(mode, name):
    verdict_both_ways(find(mode, name))
    with shims.applied("meta"):
        assert verdict_both_ways(find(mode, name)) == "pass"


@pytest.mark.parametrize(
    "name", ["cudnn-flatten-weight-gru", "cudnn", "cudnn-unflattened", "cudnn-backward", "miopen", "miopen-backward"]
)
def test_account_shim_and_kernel_agree_on_every_type_and_option(name):
    base, kinds = find("meta", name), KINDS if "cudnn" in name else KINDS[:4]
    with shims.applied("meta"):
        for kind, bias, batch_first, layers in itertools.product(kinds, (True, False), (True, False), (1, 3)):
            changes = {"kind": kind, "bias": bias, "batch_first": batch_first, "layers": layers}
            config = base.config.but(bidirectional=layers == 1, **changes)
            assert verdict_both_ways(base.but(config=config)) == "pass", config


@pytest.mark.parametrize("name", [name for name in ON_GPU if name.startswith("fused")])
def test_fused_cells_agree_without_biases(name):
    case = find("meta", name)
    with shims.applied("meta"):
        assert verdict_both_ways(case.but(config=case.config.but(bias=False))) == "pass"


def require_shim_agrees(operator, arguments, **options):
    with standing_in(), shims.applied("meta"):
        found = call(operator, converted(arguments, lambda tensor: tensor.to("meta")))
        require_agreement(Sample(operator, arguments, (), **options), found)
    return found.results


@pytest.mark.parametrize("name", ["cudnn-backward", "miopen-backward"])
def test_the_shim_gives_no_gradients_for_frozen_weights(name):
    with standing_in():
        sample = sample_of(find("meta", name))
    assert len(require_shim_agrees(sample.operator, (*sample.arguments[:-1], [True, True, True, False]))) == 3


@pytest.mark.parametrize("name", ["cudnn-batch-first", "miopen-batch-first"])
def test_the_shim_ignores_batch_first_for_packed_data_in_inference(name):
    sample = sample_of(find("meta", name))
    arguments = (torch.zeros(10, 7), *sample.arguments[1:-4], False, True, [5, 3, 2], None)
    assert require_shim_agrees(sample.operator, arguments)[0].shape == (10, 22)


def repoint(buffer, arguments):
    offset = 0
    for weight in arguments[0]:
        weight.set_(buffer.untyped_storage(), offset, weight.shape)
        offset += weight.numel()
    return buffer


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("cudnn-flatten-weight-gru", repoint, "pass"),
        ("cudnn", at(3, lambda reserve: reserve.new_empty(99)), "pass"),
        ("cudnn-flatten-weight-gru", lambda buffer, arguments: buffer[1:], "wrong: result 0 has shape"),
        ("cudnn", at(3, lambda reserve: reserve.float()), "wrong: result 3 has dtype"),
        ("cudnn", at(3, lambda reserve: reserve.new_empty(2, 2)), "wrong: result 3 has 2 axes"),
        ("cudnn", at(4, torch.clone), "wrong: result 4 has its own storage, expected the storage of input 17"),
        ("cudnn", lambda r, arguments: (r[0], arguments[4], *r[2:]), "wrong: result 1 has the storage of input 18"),
        ("miopen", lambda r, arguments: (r[0], r[1], r[1], *r[3:]), "wrong: result 2 has the storage of result 1"),
        ("cudnn", at(1, lambda h: torch.empty(h.shape)), "wrong: result 1 is on cpu, expected meta"),
        ("cudnn-unflattened", at(4, lambda buffer: None), "wrong: result 4 is None, expected a tensor"),
        ("cudnn-batch-first", at(0, torch.Tensor.contiguous), "wrong: result 0 has strides"),
        ("miopen-backward-batch-first", at(0, torch.Tensor.contiguous), "wrong: result 0 has strides"),
        ("cudnn-backward", at(3, lambda views: [*map(torch.clone, views)]), "wrong: result 4 has its own storage"),
        ("cudnn-backward", at(3, lambda views: views[1:]), "wrong: there are 18 results, expected 19"),
        ("fused-gru-cell-backward", lambda r, arguments: (r[0], r[0], *r[2:]), "wrong: result 1 has the storage of"),
    ],
)
def test_another_meta_kernel_gets_one_verdict(name, change, expected):
    case = find("meta", name)
    with changed(case.arguments["operator"], change):
        assert verdict_both_ways(case).startswith(expected)


@pytest.mark.parametrize(
    ("position", "fix", "words"),
    [(0, int, "size 3 of input 0"), (1, lambda size: int(size.node.hint), "size 5 of result 1")],
    ids=["guarded", "unguarded"],
)
def test_a_fixed_size_fails_the_symbolic_case(position, fix, words):
    with changed("_cudnn_rnn", at(position, lambda result: result.new_empty([*map(fix, result.shape)]))):
        assert verdict_both_ways(find("symbolic", "cudnn")) == f"wrong: {words} was fixed"


def test_an_open_size_does_not_excuse_the_features():
    def pack(mode, operator, x, *rest):
        data, batch_sizes = shim.fake_pack(mode, operator, x, *rest)
        return data.new_empty(data.shape[0], batch_sizes.shape[0]), batch_sizes

    with shims.applied("meta"):
        assert verdict(find("fake", "pack")) == "pass"
        with shim.entry(shim.fake_impls.op_implementations_dict, find_operator("_pack_padded_sequence"), pack):
            assert verdict(find("fake", "pack")).startswith("wrong: result 0 has shape")


def test_the_shim_refuses_to_pack_where_no_size_may_be_open():
    with shims.applied("meta"), FakeTensorMode(), pytest.raises(DynamicOutputShapeException):
        find_operator("_pack_padded_sequence")(torch.empty(3, 5, 7), torch.empty(5, dtype=torch.int64), False)


def test_a_real_kernel_that_raises_is_an_error(monkeypatch):
    monkeypatch.setitem(gpu_stand_ins.KERNELS, "_cudnn_rnn", lambda *arguments: 1 / 0)
    with standing_in(), shims.applied("meta"):
        assert all(verdict(find("meta", name)).startswith("error") for name in ("cudnn", "cudnn-backward"))


@pytest.mark.parametrize(
    ("hip", "cudnn", "expected"), [(None, True, [True, False]), (None, False, [False] * 2), ("7", True, [False, True])]
)
def test_a_gpu_has_only_its_vendors_library(monkeypatch, hip, cudnn, expected):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.backends.cudnn, "is_available", lambda: cudnn)
    assert [has_kernel(name, "cuda:0") for name in ("_cudnn_rnn", "miopen_rnn")] == expected
    assert not any(has_kernel(name, "cpu") for name in KERNELS)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ON_GPU)
def test_a_real_gpu_gives_the_verdict_of_the_account(name):
    case = find("meta", name)
    for patches in (nullcontext(), shims.applied("meta")):
        with patches:
            assert verdict(case.but(device="cuda")) == verdict(case)


@pytest.mark.parametrize("name", [case.name for case in OPERATORS])
def test_a_sample_is_what_its_case_says(name):
    case = find("symbolic", name)
    try:
        sample, config = sample_of(case), case.config
    except Outcome as outcome:
        pytest.skip(str(outcome))
    schema = find_operator(case.arguments["operator"])._schema
    given = dict(zip((argument.name for argument in schema.arguments), sample.arguments, strict=False))
    said = {"num_layers": config.layers, "bidirectional": config.bidirectional, "batch_first": config.batch_first}
    said |= {"hidden_size": config.hidden_size, "has_biases": config.bias, "has_bias": config.bias}
    assert {key: given.get(key, value) for key, value in said.items()} == said
    assert "batch_first" in given or not config.batch_first
    assert "num_layers" in given or (config.layers, config.bidirectional) == (1, False)
    sizes = {size for tensor in call(lambda *arguments: (), sample.arguments).inputs for size in tensor.shape}
    assert set(sample.symbolic) <= sizes and (sample.symbolic or "flatten-weight" in name)
