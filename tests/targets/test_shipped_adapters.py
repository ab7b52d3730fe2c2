"""Each shipped adapter is right on a model with no RNN, so that what fails on an RNN is the vendor's."""

import re
from pathlib import Path

import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

from conformance.harness.cases.config import dtype_name
from conformance.harness.targets.adapters import by_name
from conformance.harness.targets.registry import resolve
from conformance.harness.targets.routes.arrays import as_tensors, to_array
from conformance.harness.targets.routes.onnx import OnnxFile, OnnxTarget

SHIPPED = [name for name, reference in by_name().items() if reference.startswith("conformance.")]
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
# A runtime's own refusal of a dtype, in its words.
REFUSALS = {
    ("mnn", torch.bfloat16): "the module gave no results",
    ("onnxruntime", torch.bfloat16): "Could not find an implementation for",
    ("tract", torch.bfloat16): "Unknown DatumType Bfloat16",
    ("tract-legacy", torch.bfloat16): "Unknown DatumType Bfloat16",
}


class Plain(nn.Module):
    """Its inputs do not commute, and neither they nor its results are in the order of their names."""

    def __init__(self, dtype):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([0.5, -2, 1.5, 3], dtype=dtype), requires_grad=False)

    def forward(self, b, a):
        return b - a, b * self.weight


def inputs(dtype, seed):
    """Quarters, on which the model is exact in every dtype."""
    return tuple(torch.randint(-16, 16, (2, 2, 3, 4), generator=torch.Generator().manual_seed(seed)).div(4).to(dtype))


def as_file(model, graph_name, path: Path):
    weight = numpy_helper.from_array(to_array(model.weight), "weight")
    b, a, z, y = (helper.make_tensor_value_info(name, weight.data_type, (2, 3, 4)) for name in "bazy")
    nodes = [helper.make_node("Mul", ["b", "weight"], ["y"]), helper.make_node("Sub", ["b", "a"], ["z"])]
    graph = helper.make_graph(nodes, graph_name, [b, a], [z, y], [weight])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)
    return OnnxFile(path, "ba", example=inputs(model.weight.dtype, 0))


def available(name):
    target = resolve(name)
    if reason := target.unavailable():
        pytest.skip(f"{name} cannot run: {reason}")
    return target


def check(target, dtype, graph_name, folder):
    model = Plain(dtype).eval()
    if isinstance(target, OnnxTarget):
        run = target.load(as_file(model, graph_name, folder / "model.onnx"))
    else:
        run = target.build(model, inputs(dtype, 0))
    for seed in (1, 2):
        with torch.no_grad():
            found = as_tensors(run(*inputs(dtype, seed)))
        torch.testing.assert_close(list(found), list(model(*inputs(dtype, seed))), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
@pytest.mark.parametrize("name", SHIPPED)
def test_every_dtype(name, dtype, tmp_path):
    target = available(name)
    if words := REFUSALS.get((name, dtype)):
        with pytest.raises(Exception, match=re.escape(words)):
            check(target, dtype, "main_graph", tmp_path)
    else:
        check(target, dtype, "main_graph", tmp_path)


@pytest.mark.parametrize("graph_name", ["gru-bi-f16", "My graph: 2/é", "main", "__init"])
@pytest.mark.parametrize("name", [name for name in SHIPPED if isinstance(resolve(name), OnnxTarget)])
def test_any_graph_name(name, graph_name, tmp_path):
    check(available(name), torch.float32, graph_name, tmp_path)
