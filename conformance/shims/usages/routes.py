"""How a usage gets from a model to something to call. `block` turns the shims on; what follows it is stock's work."""

import io
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from conformance.harness.pytorch import compat

Block = Callable[[], AbstractContextManager[Any]]
Route = Callable[[nn.Module, Tensor, Block], Any]


def eager(model: nn.Module, x: Tensor, block: Block) -> Any:
    return model


def _aten_only(graph: torch.fx.GraphModule, inputs: Any) -> Any:
    for node in graph.graph.nodes:
        if getattr(node.target, "namespace", "aten") not in ("aten", "prims"):
            raise NotImplementedError(f"This back end knows ATen alone, and was handed {node.target}")
    return make_boxed_func(graph)


aten_only = aot_autograd(fw_compiler=_aten_only)


def compiled(backend: Any) -> Route:
    return lambda model, x, block: torch.compile(model, backend=backend)


def exported(length: Any, then: Callable[[Any], Any], decomposed: bool = False) -> Route:
    """Through a file, so that nothing but the program outlives the block. `length` is for the input's second axis."""

    def route(model: nn.Module, x: Tensor, block: Block) -> Any:
        with block():
            program = torch.export.export(model, (x,), dynamic_shapes=({1: length},))
            torch.export.save(program.run_decompositions() if decomposed else program, file := io.BytesIO())
        return then(torch.export.load(io.BytesIO(file.getvalue())))

    return route


def as_module(program: Any) -> Any:
    return program.module()


def by_decomposing(program: Any) -> Any:
    return program.run_decompositions().module()


def by_inductor(program: Any) -> Any:
    return torch.compile(program.module(), fullgraph=True)


def by_aoti(program: Any) -> Any:
    with tempfile.NamedTemporaryFile(suffix=".pt2") as package:
        compat.aoti_compile(program, package.name)  # type: ignore[arg-type]
        return compat.aoti_load(package.name)  # type: ignore[arg-type]


def through_onnx(opset: int, training: bool = False) -> Route:
    def route(model: nn.Module, x: Tensor, block: Block) -> Any:
        import onnxruntime

        with block():
            program: Any = torch.onnx.export(model.train(training), (x,), opset_version=opset, verbose=False)
        if (written := program.model.opset_imports[""]) != opset:
            raise NotImplementedError(f"The file has opset {written}, not {opset}")
        session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
        return lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0])

    return route
