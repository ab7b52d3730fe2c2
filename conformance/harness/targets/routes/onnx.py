"""Targets that go through an ONNX file."""

import inspect
import json
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conformance.evidence import ExecutionProvider, load_in_onnx_runtime
from conformance.harness.core.adapter import ONNX_NEEDS, Route, Run, load_file
from conformance.harness.core.devices import device_type
from conformance.harness.core.errors import describe
from conformance.harness.core.failure import stages
from conformance.harness.core.needs import Need
from conformance.harness.core.packages import missing_packages
from conformance.harness.core.values import leaves
from conformance.harness.core.verdicts import Stage
from conformance.harness.pytorch import compat
from conformance.harness.targets.routes.arrays import flat_results, to_array
from conformance.harness.targets.routes.artifact import ArtifactRoute
from conformance.harness.targets.routes.base import STATE, Dims, Inputs, Program
from conformance.harness.targets.routes.export import dynamic_shapes
from conformance.harness.targets.routes.graphs import from_onnx

_CUDA = "CUDAExecutionProvider"


@dataclass
class OnnxFile:
    """The artifact of these routes. Making one runs the full checker on the file."""

    path: Path
    #: The name of each argument of a call. An exporter drops an input that is not used.
    input_names: Sequence[str]
    #: Whatever removes the file once nothing refers to it.
    owner: object = None
    #: Arguments like those of a call, for a runtime to calibrate with.
    example: Sequence[Tensor] = ()
    device: str = "cpu"

    def __post_init__(self) -> None:
        import onnx

        stages.enter(Stage.VALIDATE)
        proto = onnx.load(self.path)
        onnx.checker.check_model(proto, full_check=True)
        self.graph = from_onnx(proto)
        self.inputs = [value.name for value in proto.graph.input if value.name in self.input_names]
        starts = json.loads({each.key: each.value for each in proto.metadata_props}.get(STATE, "{}"))
        types = {value.name: value.type.tensor_type for value in proto.graph.input}
        self._axes = {name: [axis.dim_param for axis in each.shape.dim] for name, each in types.items()}
        self._starts = {
            name: (np.array(each["start"], onnx.helper.tensor_dtype_to_np_dtype(types[name].elem_type)), each["shape"])
            for name, each in starts.items()
        }
        #: The first value of each state that the model keeps, for the example's sizes. These inputs follow `inputs`,
        #: and their next values follow `outputs`.
        self.state = {name: np.broadcast_to(*start).copy() for name, start in self._starts.items()}
        self.outputs = [value.name for value in proto.graph.output][: len(proto.graph.output) - len(starts)]
        self.opset = next((each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), None)

    def feeds(self, tensors: Sequence[Tensor], state: Sequence[Any] = ()) -> list[Any]:
        """A call's arguments, as arrays in graph order. Without a `state`, it is a first call."""
        named = dict(zip(self.input_names, tensors, strict=True))
        own = {name: to_array(named[name]) for name in self.inputs}
        return [*own.values(), *(state or self._first_state(own))]

    def _first_state(self, own: dict[str, Any]) -> list[Any]:
        """An axis that has the name of an input's axis takes its size."""
        sizes = {
            axis: size for name in own for axis, size in zip(self._axes[name], own[name].shape, strict=False) if axis
        }
        return [
            np.broadcast_to(start, [sizes.get(*pair) for pair in zip(self._axes[name], shape, strict=True)]).copy()
            for name, (start, shape) in self._starts.items()
        ]

    def streamed(self, run: Run) -> Program:
        """Takes and gives the model's own tensors. Each call is fed the state that the last one gave."""
        state: list[Any] = []

        def call(*tensors: Tensor) -> Any:
            results = leaves(run(*self.feeds(tensors, state)))
            if self.state:
                state[:] = map(np.array, results[-len(self.state) :])
                del results[-len(self.state) :]
            return flat_results(results)

        return Program(call, restart=state.clear if self.state else None)


class OnnxTarget(ArtifactRoute[OnnxFile]):
    expresses = ONNX_NEEDS["legacy"]

    def __init__(
        self, name: str, runtime: Callable[..., Run], exporter: str = "dynamo", opset: int | None = None
    ) -> None:
        super().__init__(name)
        self.route = Route("onnx", runtime, exporter, opset)
        self.runtime, self.exporter, self.opset = runtime, exporter, opset
        self.warms_like = "onnx" if exporter == "dynamo" else "onnx-legacy"
        self.expresses |= ONNX_NEEDS[exporter]

    def unavailable(self) -> str | None:
        if self.exporter == "legacy" and "dynamo" not in inspect.signature(torch.onnx.export).parameters:
            return "this torch has no legacy ONNX exporter"
        return super().unavailable() or missing_packages("onnx", "onnx", "onnxscript", "onnxruntime")

    def export(self, model: nn.Module, inputs: Inputs, dims: Dims) -> OnnxFile:
        folder, names = tempfile.TemporaryDirectory(), [f"input{index}" for index in range(len(inputs))]
        options: dict[str, Any] = {"dynamo": self.exporter == "dynamo", "input_names": names, "verbose": False}
        if self.exporter == "dynamo":
            options.update(dynamic_shapes=dynamic_shapes(dims), external_data=False)
        else:
            options.update(dynamic_axes={name: dict(axes) for name, axes in zip(names, dims, strict=False) if axes})
        path = Path(folder.name, "model.onnx")
        torch.onnx.export(model, inputs, str(path), opset_version=self.opset, **options)
        file = OnnxFile(path, names, folder, inputs, str(inputs[0].device))
        if self.opset and file.opset != self.opset:
            raise ValueError(f"the exporter was asked for opset {self.opset}, and wrote {file.opset}")
        return file

    def load(self, artifact: OnnxFile, runtime: Callable[..., Run] | None = None) -> Program:
        stages.enter(Stage.LOWER)
        run = load_file(runtime or self.runtime, artifact.path, self.options, lambda: artifact.feeds(artifact.example))
        return replace(
            artifact.streamed(run),
            graph=artifact.graph,
            missing_evidence=lambda: None if artifact.graph.computes else "the file holds no RNN",
        )


class OnnxRuntime(OnnxTarget):
    """On the execution provider of the case's device."""

    expresses = OnnxTarget.expresses | Need.GRAPH | Need.ONNX_GRAPH

    def __init__(self, name: str, exporter: str) -> None:
        super().__init__(name, load_in_onnx_runtime, exporter)

    def broken_imports(self) -> str | None:
        try:
            import onnx  # noqa: F401
            import onnxruntime  # noqa: F401

            if self.exporter == "dynamo":
                compat.import_onnx_exporter()
        except Exception as error:
            return f"its packages do not import beside this torch: {describe(error)}"
        return None

    def unavailable_on(self, device: str) -> str | None:
        if device_type(device) == "cpu":
            return None
        import onnxruntime

        if device_type(device) == "cuda" and _CUDA in onnxruntime.get_available_providers():
            return None
        return f"this ONNX Runtime has no execution provider for {device}, and would compute on the CPU"

    def load(self, artifact: OnnxFile, runtime: Callable[..., Run] | None = None) -> Program:
        if (device := torch.device(artifact.device)).type == "cpu":
            return super().load(artifact)
        provider = ExecutionProvider(_CUDA, {"device_id": device.index or 0})
        program = super().load(artifact, provider.load)
        return replace(program, missing_evidence=lambda: program.missing_evidence() or provider.evidence())
