"""Targets that go through an ONNX file."""

import inspect
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from conformance.evidence import ExecutionProvider, load_in_onnx_runtime
from conformance.harness.cases.case import Need
from conformance.harness.core.devices import device_type
from conformance.harness.core.errors import describe
from conformance.harness.core.failure import stages
from conformance.harness.core.packages import missing_packages
from conformance.harness.core.runtimes import Load, check_runtime, controls_for, load_with
from conformance.harness.core.verdicts import Stage
from conformance.harness.system import compat
from conformance.harness.targets.routes.arrays import flat_results, to_array
from conformance.harness.targets.routes.artifact import ArtifactRoute
from conformance.harness.targets.routes.base import Dims, Inputs, Program, Run, Target
from conformance.harness.targets.routes.export import dynamic_shapes
from conformance.harness.targets.routes.graphs import from_onnx

_CUDA = "CUDAExecutionProvider"


@dataclass(frozen=True)
class OnnxFile:
    """The artifact of these routes."""

    path: Path
    #: The name of each argument of a call. An exporter drops an input that is not used.
    input_names: Sequence[str]
    #: Whatever removes the file once nothing refers to it.
    owner: object = None
    #: Arguments like those of a call, for a runtime to calibrate with.
    example: Sequence[Tensor] = ()
    #: Or else it was built by hand, in an opset of its own.
    exported: bool = True

    def save(self, folder: Path) -> None:
        shutil.copy(self.path, folder / "model.onnx")


class OnnxTarget(ArtifactRoute[OnnxFile]):
    expresses = Need.DYNAMIC | Need.PYTHON | Need.ONNX_FILE

    def __init__(self, name: str, runtime: Load, exporter: str = "dynamo", opset: int | None = None) -> None:
        super().__init__(name)
        check_runtime(runtime, exporter, opset)
        self.runtime, self.exporter, self.opset = runtime, exporter, opset
        self.warms_like = "onnx" if exporter == "dynamo" else "onnx-legacy"
        if exporter == "dynamo":  # the legacy one traces, and so takes one branch for good
            self.expresses |= Need.BRANCHES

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
        return OnnxFile(path, names, folder, inputs)

    def load(self, artifact: OnnxFile) -> Program:
        import onnx

        stages.enter(Stage.VALIDATE)
        proto = onnx.load(artifact.path)
        onnx.checker.check_model(proto, full_check=True)
        graph = from_onnx(proto)
        order = [value.name for value in proto.graph.input if value.name in artifact.input_names]
        written = next((each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")), None)
        if self.opset and artifact.exported and written != self.opset:
            raise ValueError(f"the exporter was asked for opset {self.opset}, and wrote {written}")

        def arrays(tensors: Sequence[Tensor]) -> list[Any]:
            named = dict(zip(artifact.input_names, tensors, strict=True))
            return [to_array(named[name]) for name in order]

        stages.enter(Stage.LOWER)
        loaded = load_with(self.runtime, artifact.path, self.options, lambda: arrays(artifact.example))

        def run(*tensors: Tensor) -> Any:
            return flat_results(loaded(*arrays(tensors)))

        return Program(run, graph=graph, missing_evidence=lambda: None if graph.computes else "the file holds no RNN")

    def load_on(self, artifact: OnnxFile, device: str) -> Program:
        """For a file that comes with no tensors to tell the device. A vendor's `load` chooses its own."""
        return self.load(artifact)

    def warm_up(self) -> None:
        with compat.remembering_onnx_functions() if self.exporter == "dynamo" else nullcontext():
            super().warm_up()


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

    def build_dynamic(self, model: nn.Module, inputs: Inputs, dims: Dims) -> Run:
        if (device := inputs[0].device).type == "cpu":
            return super().build_dynamic(model, inputs, dims)
        return self._on_gpu(device, lambda route: cast(Program, route.build_dynamic(model, inputs, dims)))

    def load_on(self, artifact: OnnxFile, device: str) -> Program:
        if device_type(device) == "cpu":
            return self.load(artifact)
        return self._on_gpu(torch.device(device), lambda route: route.load(artifact))

    def _on_gpu(self, device: torch.device, make: Callable[[OnnxTarget], Program]) -> Program:
        provider = ExecutionProvider(_CUDA, {"device_id": device.index or 0})
        route = OnnxTarget(self.name, provider.load, self.exporter)
        route.artifacts, route.options = self.artifacts, self.options
        program = make(route)
        return replace(program, missing_evidence=lambda: program.missing_evidence() or provider.evidence())


def onnx_target(
    name: str, load: Load, exporter: str = "dynamo", opset: int | None = None, **declarations: Any
) -> Target:
    """A target for an ONNX runtime: `load(path)` returns `run`, which takes NumPy arrays in graph order."""
    target = OnnxTarget(name, load, exporter, opset).declare(**declarations)
    target.controls = controls_for(exporter)
    return target
