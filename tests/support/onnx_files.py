"""Exporting to ONNX under the shims, and running the file on ONNX Runtime."""

import io

import onnx
import onnxruntime
import torch

from conformance import shims
from conformance.harness.core.values import leaves


def exported(model, example, dynamo=True, **options):
    with shims.applied("onnx" if dynamo else "onnx-legacy"):
        if dynamo:
            file = torch.onnx.export(model.eval(), example, verbose=False, **options).model_proto
        else:
            torch.onnx.export(model.eval(), example, written := io.BytesIO(), dynamo=False, **options)
            file = onnx.load_from_string(written.getvalue())
    onnx.checker.check_model(file, full_check=True)
    return file


def operators(file):
    return [node.op_type for node in file.graph.node]


def runner(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(file.SerializeToString(), options)

    def run(*inputs):
        feeds = {value.name: tensor.numpy() for value, tensor in zip(session.get_inputs(), inputs, strict=True)}
        return [torch.from_numpy(array) for array in session.run(None, feeds)]

    return run


def assert_like_eager(file, model, *calls):
    run = runner(file)
    for inputs in calls:
        torch.testing.assert_close(run(*inputs), leaves(model(*inputs)), rtol=1e-4, atol=1e-5)
