"""A route's file of a user's model, with the example's inputs and the script that calls it."""

from collections.abc import Mapping, Sequence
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
from conformance.harness.targets.routes.base import Dims, Inputs
from conformance.harness.targets.routes.export import AotInductor, CoreExport, ExportRoute
from conformance.harness.targets.routes.jit import TorchScript
from conformance.harness.targets.routes.onnx import OnnxFile, OnnxTarget

WITH_A_FILE = (ExportRoute, OnnxTarget, TorchScript)
_SCRIPT = """from pathlib import Path

{imports}

folder = {folder}
{loading}


def call({parameters}):
{comments}
{calling}


results = call({example})
"""


def write_files(
    route: Target, model: nn.Module, inputs: Inputs, dims: Dims, names: Sequence[str], folder: Path
) -> None:
    """`model` is a flat one, and `names` are the user's for its inputs."""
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
        **parts,
    )
    (folder / SCRIPT).write_text(script, encoding="utf-8")


def _form(x: Tensor) -> str:
    return f"{str(x.dtype).removeprefix('torch.')}, {list(x.shape)} in the example"


def _in_onnx(file: OnnxFile, results: int, folder: Path) -> dict[str, str]:
    state = _with_the_users_names(file, folder / "model.onnx")
    arrays: dict[str, Any] = {**dict(zip(file.input_names, map(to_array, file.example), strict=True)), **state}
    np.savez(folder / "example.npz", **arrays)
    loading = [
        'example = np.load(folder / "example.npz")',
        'session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])',
    ]
    feeds = [f'"{name}": {name}' for name in file.inputs]
    calling = [f"return session.run(None, {{{', '.join(feeds)}}})"]
    if state:
        loading.append(f"state = {{name: example[name] for name in {list(state)!a}}}  # at the start of a stream")
        calling = [
            f"outputs = session.run(None, {{{', '.join([*feeds, '**state'])}}})",
            f"state.update(zip(state, outputs[{results}:]))",
            f"return outputs[:{results}]",
        ]
    return _parts("import numpy as np\nimport onnxruntime", loading, calling)


def _with_the_users_names(file: OnnxFile, path: Path) -> Mapping[str, np.ndarray]:
    """Writes the file without the flat model's part in each state's name. Returns the first values, by those names."""
    import onnx_ir

    model = onnx_ir.load(file.path)
    made = (value for node in model.graph.all_nodes() for value in node.outputs)
    taken = {*file.input_names, *model.graph.initializers, *(value.name for value in made)}
    names = {name: name.removeprefix("model.") for name in vars(file).get("state", {})}
    names = {old: old if taken & {new, f"{new}_next"} else new for old, new in names.items()}
    renamed = {old + end: new + end for old, new in names.items() for end in ("", "_next")}
    for value in (*model.graph.inputs, *model.graph.outputs):
        value.name = renamed.get(value.name or "", value.name)
    onnx_ir.save(model, path)
    return {names[name]: np.asarray(first) for name, first in vars(file).get("state", {}).items()}


def _in_pytorch(route: Target, model: nn.Module, inputs: Inputs, dims: Dims, folder: Path) -> dict[str, str]:
    example = {f"input{place}": x.detach().clone() for place, x in enumerate(inputs)}
    torch.save(example, folder / "example.pt")
    if isinstance(route, TorchScript):
        _save_torchscript(route, model, inputs, folder / "model.pt")
        load = 'torch.jit.load(folder / "model.pt")'
    else:
        assert isinstance(route, ExportRoute)
        program = route.export(model, inputs, dims).program
        stages.enter(Stage.LOWER)
        if isinstance(route, AotInductor):
            compat.aoti_compile(program, folder / "model.pt2")
            load = 'torch._inductor.aoti_load_package(str(folder / "model.pt2"))'
        else:
            program = program.run_decompositions() if isinstance(route, CoreExport) else program
            torch.export.save(program, folder / "model.pt2")
            load = 'torch.export.load(folder / "model.pt2").module()'
    loading = ['example = torch.load(folder / "example.pt")', f"model = {load}"]
    return _parts("import torch", loading, ["with torch.no_grad():", f"    return list(model({', '.join(example)}))"])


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
