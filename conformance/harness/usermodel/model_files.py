"""A route's file of a user's model, with the example's inputs and the script that calls it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conformance.harness.core.adapter import Target
from conformance.harness.core.failure import stages
from conformance.harness.core.verdicts import Stage
from conformance.harness.pytorch import compat
from conformance.harness.report.try_record import OWN_FOLDER, SCRIPT
from conformance.harness.targets.routes.arrays import to_array
from conformance.harness.targets.routes.base import Dims, Inputs, Size
from conformance.harness.targets.routes.export import AotInductor, CoreExport, ExportRoute
from conformance.harness.targets.routes.jit import TorchScript
from conformance.harness.targets.routes.onnx import OnnxFile, OnnxTarget

WITH_A_FILE = (ExportRoute, OnnxTarget, TorchScript)
_STATE = "state = {}  # clear it to start a new stream"
_SCRIPT = """from pathlib import Path

{imports}

folder = {folder}
{loading}


def call({parameters}):
{comments}
{bounds}{calling}


results = call({example})
"""


def write_files(
    route: Target, model: nn.Module, inputs: Inputs, dims: Dims, names: Sequence[str], folder: Path
) -> bool:
    """`model` is a flat one, and `names` are the user's for its inputs. Returns whether the script keeps a state."""
    parameters = [f"input{place}" for place in range(len(inputs))]
    results = vars(model)["output_names"]
    comments = [f"{own} is {name}: {_form(x)}" for own, name, x in zip(parameters, names, inputs, strict=True)]
    comments.append(f"It returns a list: {', '.join(results)}")
    if isinstance(route, OnnxTarget):
        parts = _in_onnx(route.export(model, inputs, dims), len(results), folder)
    else:
        parts = _in_pytorch(route, model, inputs, dims, folder)
    script = _SCRIPT.format(
        folder=OWN_FOLDER,
        parameters=", ".join(parameters),
        comments="\n".join(f"    # {line.encode('unicode_escape').decode()}" for line in comments),
        example=", ".join(f'example["{name}"]' for name in parameters),
        bounds="".join(f"    {line}\n" for line in _bounds(dims)),
        **parts,
    )
    (folder / SCRIPT).write_text(script, encoding="utf-8")
    return _STATE in parts["loading"]


def _bounds(dims: Dims) -> Iterator[str]:
    """Not every file checks those that were declared."""
    for place, axes in enumerate(dims):
        for axis, size in ((axis, Size.of(size)) for axis, size in axes.items()):
            low, high = (n and n * size.scale + size.offset for n in (size.low, size.high))
            if (low or 1) > 1 or high:
                yield "assert " + " <= ".join(map(str, filter(None, [low, f"input{place}.shape[{axis}]", high])))


def _form(x: Tensor) -> str:
    return f"{str(x.dtype).removeprefix('torch.')}, {list(x.shape)} in the example"


def _in_onnx(file: OnnxFile, results: int, folder: Path) -> dict[str, str]:
    import onnx_ir

    model = onnx_ir.load(file.path)
    state = _under_the_users_names(model, file.state)
    onnx_ir.save(model, folder / "model.onnx")
    arrays: dict[str, Any] = dict(zip(file.input_names, map(to_array, file.example), strict=True))
    axes = {value.name: [getattr(size, "value", size) for size in value.shape or ()] for value in model.graph.inputs}
    given = {size: f"{name}.shape[{axis}]" for name in file.inputs for axis, size in enumerate(axes[name])}
    starts = []
    for name, first in state.items():
        follows = [isinstance(size, str) and size in given for size in axes[name]]
        arrays[name] = first[tuple(slice(1 if each else None) for each in follows)]
        shape = [
            given[size] if each else str(n) for size, each, n in zip(axes[name], follows, first.shape, strict=True)
        ]
        starts.append(f"    {name!a}: np.broadcast_to(example[{name!a}], [{', '.join(shape)}]).copy(),")
    np.savez(folder / "example.npz", **arrays)
    loading = [
        'example = np.load(folder / "example.npz")',
        'session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])',
    ]
    feeds = [f'"{name}": {name}' for name in file.inputs]
    calling = [f"return session.run(None, {{{', '.join(feeds)}}})"]
    if state:
        loading.append(_STATE)
        calling = [
            "fed = state or {",
            *starts,
            "}",
            f"outputs = session.run(None, {{{', '.join([*feeds, '**fed'])}}})",
            f"state.update(zip(fed, outputs[{results}:]))",
            f"return outputs[:{results}]",
        ]
    return _parts("import numpy as np\nimport onnxruntime", loading, calling)


def _under_the_users_names(model: Any, state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Takes the flat model's part out of each state's name, in the file too, unless another value has that name."""
    graph = model.graph
    made = [value for node in graph.all_nodes() for value in node.outputs]
    taken = {*graph.initializers, *(value.name for value in (*graph.inputs, *made)), "file", "allow_pickle"}  # or savez
    names = {old: old if taken & {new := old.removeprefix("model."), f"{new}_next"} else new for old in state}
    renamed = {old + end: new + end for old, new in names.items() for end in ("", "_next")}
    for value in (*graph.inputs, *graph.outputs):
        value.name = renamed.get(value.name, value.name)
    for key, (old, new) in product(model.metadata_props, renamed.items()):
        model.metadata_props[key] = model.metadata_props[key].replace(json.dumps(old), json.dumps(new))
    return {names[name]: first for name, first in state.items()}


def _in_pytorch(route: Target, model: nn.Module, inputs: Inputs, dims: Dims, folder: Path) -> dict[str, str]:
    example = {f"input{place}": x.detach().clone() for place, x in enumerate(inputs)}
    given, state = ", ".join(example), {}
    if isinstance(route, TorchScript):
        _save_torchscript(route, model, inputs, folder / "model.pt")
        load = 'torch.jit.load(folder / "model.pt")'
    else:
        assert isinstance(route, ExportRoute)
        exported = route.export(model, inputs, dims)
        program, state = exported.program, exported.state
        stages.enter(Stage.LOWER)
        if isinstance(route, AotInductor):
            compat.aoti_compile(program, folder / "model.pt2")
            load = 'torch._inductor.aoti_load_package(str(folder / "model.pt2"))'
        else:
            program = program.run_decompositions() if isinstance(route, CoreExport) else program
            torch.export.save(program, folder / "model.pt2")
            load = 'torch.export.load(folder / "model.pt2").module()'
    torch.save(example | {name: start for name, (start, _) in state.items()}, folder / "example.pt")
    loading = ['example = torch.load(folder / "example.pt")', f"model = {load}"]
    if not state:
        return _parts("import torch", loading, ["with torch.no_grad():", f"    return list(model({given}))"])
    calling = ["fed = state or {"]
    for name, (_, shape) in state.items():
        sizes = ", ".join(str(n) if isinstance(n, int) else f"input{n[0]}.shape[{n[1]}]" for n in shape)
        calling.append(f"    {name!a}: example[{name!a}].expand([{sizes}]).contiguous(),")
    calling += [
        "}",
        "with torch.no_grad():",
        f"    results, *following = model({given}, *fed.values())",
        "state.update(zip(fed, (each.clone() for each in following)))",
        "return list(results)",
    ]
    return _parts("import torch", [*loading, _STATE], calling)


def _save_torchscript(route: TorchScript, model: nn.Module, inputs: Inputs, path: Path) -> None:
    """Tracing runs the model, and so advances its buffers."""
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    captured = route.capture(model, inputs)
    for name, buffer in captured.named_buffers():
        if name in before and buffer.shape == before[name].shape:
            buffer.detach().copy_(before[name])
    torch.jit.save(captured, path)


def _parts(imports: str, loading: Sequence[str], calling: Sequence[str]) -> dict[str, str]:
    return {"imports": imports, "loading": "\n".join(loading), "calling": "\n".join(f"    {line}" for line in calling)}
