"""Files that hold one hand-built RNN, GRU or LSTM node. They are scored apart from the cases that start in PyTorch."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from conformance.harness.cases.config import DTYPES, dtype_name
from conformance.harness.cases.mistakes import Answered
from conformance.harness.targets.routes.arrays import to_tensor
from conformance.harness.targets.routes.onnx import OnnxFile
from conformance.kit import Case, Config, Expected, Need, Stage, attempt, cases, check_result
from conformance.operators.graphs import model_of
from conformance.operators.mistakes import mistaken_outputs
from conformance.operators.nodes import frozen_nodes
from conformance.operators.random_inputs import draw

PRECISIONS = {dtype_name(dtype): label for label, dtype in DTYPES.items()}
SMOKE = ("gru-bi", "lstm-reverse", "lstm-forward-peepholes", "rnn-forward-relu")


def node_case(node):
    """Its config tells only the dtype, which a target may have declared that it lacks."""
    config = Config("gru", precision=PRECISIONS[node.dtype])
    axes = {**dict.fromkeys(config.axes), **node.axes, "dtype": config.precision, "module": "node", "input": None}
    axes |= {"dynamic": node.dynamic != "none", "dynamic_sizes": node.dynamic}
    needs = Need.ONNX_FILE | (Need.NOTHING if node.dynamic == "none" else Need.DYNAMIC)
    return Case(
        node.label, config, needs, node.label in SMOKE, scored=not node.unclear, arguments={"node": node}, own_axes=axes
    )


def expected(case, outputs, **facts):
    return Expected(tuple(map(torch.from_numpy, outputs)), case.config.dtype, **facts)


def mistaken(case, node, operands):
    return {name: expected(case, outputs) for name, outputs in mistaken_outputs(node, operands).items()}


@cases(map(node_case, frozen_nodes()))
def test_nodes(case, target, node):
    """A node computes what the ONNX specification says, whatever its attributes, operands, dtype and opset."""
    constants, calls = draw(node, np.random.default_rng(case.entropy))
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "model.onnx")
    path.write_bytes(model_of(node, constants, calls[0]).SerializeToString())
    example = [to_tensor(array.copy()) for array in calls[0].inputs]
    with attempt(Stage.VALIDATE):
        file = OnnxFile(path, calls[0].names, folder, example, case.device)
    built = target.load(file)
    for number, call in enumerate(calls, 1):
        oracle = Answered(partial(mistaken, case, node, constants | dict(zip(call.names, call.inputs, strict=True))))
        truth = expected(case, call.expected.values(), names=list(call.expected), oracle=oracle)
        check_result(built(*map(to_tensor, call.inputs)), truth, f"call {number}")
