"""Targets that go through an ONNX file."""

import ctypes
import inspect
import shutil
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conformance.harness import compat
from conformance.harness.results.outcome import stages
from conformance.harness.results.verdicts import Stage
from conformance.harness.spec.case import Need
from conformance.harness.targets.arrays import flat_results, to_array
from conformance.harness.targets.base import (
    Dims,
    Inputs,
    Program,
    Run,
    Target,
    checked_run,
    missing_packages,
)
from conformance.harness.targets.export import dynamic_shapes
from conformance.harness.targets.graphs import from_onnx

Load = Callable[..., Run]
EXPORTERS = ("dynamo", "legacy")


class OnnxTarget(Target):
    expresses = Need.DYNAMIC | Need.PYTHON

    def __init__(self, name: str, load: Load, exporter: str = "dynamo") -> None:
        super().__init__(name)
        if exporter not in EXPORTERS:
            raise ValueError(f"exporter must be 'dynamo' or 'legacy', not {exporter!r}")
        self.load, self.exporter = load, exporter
        self.warms_like = "onnx" if exporter == "dynamo" else "onnx-legacy"

    def unavailable(self) -> str | None:
        if self.exporter == "legacy" and "dynamo" not in inspect.signature(torch.onnx.export).parameters:
            return "this torch has no legacy ONNX exporter"
        return super().unavailable() or missing_packages("onnx", "onnx", "onnxscript", "onnxruntime")

    def export(self, model: nn.Module, inputs: Inputs, dims: Dims, path: Path) -> list[str]:
        """Write the file, and return the names given to its inputs."""
        names = [f"input{index}" for index in range(len(inputs))]
        options: dict[str, Any] = {"dynamo": self.exporter == "dynamo", "input_names": names, "verbose": False}
        if self.exporter == "dynamo":
            options.update(dynamic_shapes=dynamic_shapes(dims), external_data=False)
        else:
            options.update(dynamic_axes={name: dict(axes) for name, axes in zip(names, dims, strict=False) if axes})
        torch.onnx.export(model, inputs, str(path), **options)
        return names

    def build(self, model: nn.Module, inputs: Inputs) -> Run:
        return self.build_dynamic(model, inputs, ())

    def build_dynamic(self, model: nn.Module, inputs: Inputs, dims: Dims) -> Run:
        import onnx

        stages.enter(Stage.EXPORT)
        folder = tempfile.TemporaryDirectory()
        path = Path(folder.name, "model.onnx")
        names = self.export(model, inputs, dims, path)
        if self.artifacts:
            shutil.copy(path, self.artifacts)
        stages.enter(Stage.VALIDATE)
        proto = onnx.load(path)
        onnx.checker.check_model(proto, full_check=True)
        graph = from_onnx(proto)
        order = [names.index(value.name) for value in proto.graph.input if value.name in names]
        stages.enter(Stage.LOWER)
        loaded = checked_run(self.load(str(path), **self.options), "load(path)")

        def run(*tensors: Tensor, keep_file: object = folder) -> Any:
            return flat_results(loaded(*(to_array(tensors[index]) for index in order)))

        return Program(run, graph=graph, missing_evidence=lambda: None if graph.computes else "the file holds no RNN")

    def warm_up(self) -> None:
        with compat.remembering_onnx_functions() if self.exporter == "dynamo" else nullcontext():
            super().warm_up()


class OnnxRuntime(OnnxTarget):
    expresses = OnnxTarget.expresses | Need.GRAPH | Need.ONNX_GRAPH

    def __init__(self, name: str, exporter: str) -> None:
        super().__init__(name, load_in_onnx_runtime, exporter)


def load_in_onnx_runtime(path: str) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_inputs()]

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        feeds = dict(zip(names, map(_to_ort_value, arrays), strict=True))
        return [_from_ort_value(value) for value in session.run_with_ort_values(None, feeds)]

    return run


def _to_ort_value(array: np.ndarray) -> Any:
    """NumPy has no bfloat16 of its own, so ONNX Runtime takes and gives that type only as raw memory."""
    from onnx import TensorProto
    from onnxruntime import OrtValue

    if array.dtype.name == "bfloat16":
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), TensorProto.BFLOAT16)
    return OrtValue.ortvalue_from_numpy(array)


def _from_ort_value(value: Any) -> np.ndarray:
    if value.data_type() != "tensor(bfloat16)":
        return value.numpy().copy()
    import ml_dtypes

    raw = ctypes.string_at(value.data_ptr(), 2 * int(np.prod(value.shape())))
    return np.frombuffer(raw, ml_dtypes.bfloat16).reshape(value.shape())


def onnx_target(name: str, load: Load, exporter: str = "dynamo", **declarations: Any) -> Target:
    """A target for an ONNX runtime: `load(path)` returns `run`, which takes NumPy arrays in graph order."""
    if not callable(load):
        raise TypeError(f"load must be a function, not {type(load).__name__}")
    target = OnnxTarget(name, load, exporter).declare(**declarations)
    target.controls = [f"{exporter}_in_runtime", f"{exporter}_in_reference"]
    return target
