"""One export by the dynamo exporter, to a file with the model's state, its range of sizes and the opset asked for."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.export import ExportedProgram
from torch.jit import ScriptModule
from torch.onnx import OnnxExporterError

from conformance.shims.kernels import onnx_guards, onnx_streaming, onnx_workarounds
from conformance.shims.kernels.export_inputs import spelled_out
from conformance.shims.kernels.onnx_opsets import OLDEST, TRANSLATED, lower_opset
from conformance.shims.kernels.onnx_products import part_from_transposes
from conformance.shims.kernels.onnx_refusals import refuse_unless
from conformance.shims.kernels.onnx_state import without_state


def _from_module(stock: Callable[..., Any], model: Any, args: Any, kwargs: Any, options: dict[str, Any]) -> Any:
    """The exporter's program, and the bounds that were declared."""
    shapes, stateless = spelled_out(model, args, kwargs, options.get("dynamic_shapes")), None
    try:
        with onnx_streaming.stopping_at_a_change(model):
            program = stock(model, args, kwargs, **options)
    except onnx_streaming.Changed as changed:
        program, slots = None, changed.slots
    given = onnx_streaming.by_name(model, args, kwargs)
    if program is None and (stateless := without_state(model, onnx_streaming.call_by_name, given, slots)):
        shapes, example = onnx_streaming.shapes_with_state(stateless, given, shapes), (given, stateless.start)
        program = stock(stateless, example, **{**options, "dynamic_shapes": shapes})
        onnx_streaming.name_state(program.model, stateless, len(options.get("input_names") or ()))
        given = onnx_streaming.by_name(stateless, example, None)
    program = program or stock(model, args, kwargs, **options)
    return program, onnx_guards.declared_bounds(program.exported_program, given, shapes)


def export(stock: Callable[..., Any], model: Any, args: Any = (), kwargs: Any = None, **options: Any) -> Any:
    opset = options.get("opset_version")
    if lowered := opset is not None and OLDEST <= opset < TRANSLATED:
        options["opset_version"] = None
    if isinstance(model, nn.Module) and not isinstance(model, ScriptModule):
        program, bounds = _from_module(stock, model, args, kwargs, options)
    else:
        bounds = onnx_guards.own_bounds(model) if isinstance(model, ExportedProgram) else []
        program = stock(model, args, kwargs, **options)
    onnx_streaming.refuse_written_buffers(program.exported_program)
    conditions, places = onnx_guards.conditions(program.exported_program, bounds)
    if conditions:
        inputs = {value.meta["node"].name: value for value in program.model.graph.inputs}
        refuse_unless(
            program.model.graph, conditions, {size: (inputs[at], axis) for size, (at, axis) in places.items()}
        )
    if onnx_workarounds.WANTED.get():
        part_from_transposes(program.model.graph)
    if lowered:
        lower_opset(program.model, opset)  # type: ignore[arg-type]
    if opset not in (None, written := program.model.opset_imports.get("", opset)):
        raise OnnxExporterError(f"The model cannot be written in opset {opset}: ONNX's converter left it in {written}.")
    return program
