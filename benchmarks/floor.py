"""The floor for benchmarks.speed: the core matrix's compiler calls in one bare loop, with no checks or isolation."""

import io
import os
import sys
import warnings
from contextlib import suppress
from typing import Any

from conformance.harness.runner.execution.isolation import CASE_ENVIRONMENT

os.environ.update(CASE_ENVIRONMENT)

import torch

from conformance.harness.cases.catalog import catalog
from conformance.harness.pytorch import compat
from conformance.harness.report.globs import matches
from conformance.harness.targets.routes.arrays import to_array


def eager(model: torch.nn.Module, inputs: Any) -> None:
    model(*inputs)


def compiled(model: torch.nn.Module, inputs: Any) -> None:
    torch.compiler.reset()  # or the ninth model would run uncompiled
    with compat.allow_rnn():
        torch.compile(model, backend="aot_eager", fullgraph=True)(*inputs)


def exported(model: torch.nn.Module, inputs: Any) -> None:
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, inputs), file)
    file.seek(0)
    torch.export.load(file).module()(*inputs)


def through_onnx(model: torch.nn.Module, inputs: Any) -> None:
    import onnxruntime

    program = torch.onnx.export(model, inputs, dynamo=True, verbose=False)
    assert program is not None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    session.run(None, {value.name: to_array(x) for value, x in zip(session.get_inputs(), inputs, strict=True)})


def main(glob: str) -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    for route in (eager, compiled, exported, through_onnx):
        for case in catalog().values():
            if matches(case.id, glob):
                with suppress(Exception):  # the suite's known failures
                    route(case.model(), case.inputs())


if __name__ == "__main__":
    main(sys.argv[1])
