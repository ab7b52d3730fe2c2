"""An exported program that takes a model's state as its last positional inputs, and gives it as its last results."""

import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, _trace
from torch.export.graph_signature import InputKind

from conformance.shims.kernels.export_inputs import collected, declared
from conformance.shims.kernels.onnx_state import METADATA, Kept, Stateless

#: For each axis of a state's tensor that is dynamic, the place and the axis of the input whose size it has.
Follows = dict[int, tuple[int, int]]


class _TakesState(Stateless):
    def __init__(self, model: nn.Module, kept: list[Kept], args: Any, kwargs: Any) -> None:
        super().__init__(model, lambda model, given: model(*given[0], **given[1]), kept)
        own, count = _trace._get_forward_arg_names(model, args, kwargs), len(args)
        self.arguments = [f"state_{name.replace('.', '_')}" for name in self.names]

        def forward(*inputs: Any, **keywords: Any) -> tuple[Any, ...]:
            results, state = Stateless.forward(self, (inputs[:count], keywords), inputs[count:])
            return results, *state

        names = [*own[:count], *self.arguments, *own[count:]]
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        vars(forward)["__signature__"] = inspect.Signature(parameters)
        vars(self)["forward"] = forward


def input_sizes(program: ExportedProgram) -> dict[Any, tuple[int, int]]:
    """The first place and axis of each dynamic size, by its formula."""
    nodes = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    values = [node.meta.get("val") for node, spec in nodes if spec.kind == InputKind.USER_INPUT]
    found: dict[Any, tuple[int, int]] = {}
    for place, value in enumerate(values):
        for axis, formula in dynamic_sizes(value).items():
            found.setdefault(formula, (place, axis))
    return found


def dynamic_sizes(value: Any) -> dict[int, Any]:
    """The formulas of a traced tensor's, by axis."""
    sizes: Any = value.shape if isinstance(value, Tensor) else ()
    formulas = {axis: size.node.expr for axis, size in enumerate(sizes) if not isinstance(size, int)}
    return {axis: formula for axis, formula in formulas.items() if formula.free_symbols}


def export_with_state(
    export: Callable[..., ExportedProgram],
    model: nn.Module,
    example: tuple[Any, Any, Any],
    kept: list[Kept],
    follows: Sequence[Follows],
) -> ExportedProgram:
    """`example` has the arguments, the keywords and their `dynamic_shapes`."""
    args, kwargs, _ = example
    stateless = _TakesState(model, kept, args, kwargs or {})
    starts = [start.clone() for start in stateless.start]
    dims = [dict.fromkeys(axes, Dim.DYNAMIC) for axes in follows]
    shapes = collected([*declared(model, *example), *zip(starts, dims, strict=True)])
    program = export(stateless, (*args, *starts), kwargs, shapes)
    described = json.loads(stateless.description()).values()
    states = {}
    for name, each, axes in zip(stateless.arguments, described, follows, strict=True):
        shape = [axes.get(axis, size) for axis, size in enumerate(each["shape"])]
        states[name] = {"shape": shape, "start": each["start"]}
    program.graph_module.meta.setdefault("custom", {})[METADATA] = json.dumps(states)
    return program
