"""A kept state as inputs and outputs of the file, for the dynamo exporter and for the legacy one."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.utils import _pytree as pytree

from conformance.shims.kernels.onnx_attributes import NO_STATE, Slot, Snapshot, cloned, tensors_in, tracing_data
from conformance.shims.kernels.onnx_state import METADATA, NEXT, Stateless, refusal, rehearsal, without_state

_IS_STATE = "rnn_conformance.is_state"


class Changed(BaseException):
    """Ends a trace. After an Exception, the exporter would try its next way of tracing."""

    def __init__(self, slots: list[Slot]) -> None:
        self.slots = slots


@contextmanager
def stopping_at_a_change(model: nn.Module) -> Iterator[None]:
    """So a model that changes nothing is never run in eager."""
    snapshots: list[Snapshot] = []

    def before(*arguments: Any) -> None:
        if not torch.compiler.is_dynamo_compiling():
            snapshots.append(Snapshot(model, values=False))

    def after(*arguments: Any) -> None:
        if not torch.compiler.is_dynamo_compiling() and snapshots and (slots := (last := snapshots.pop()).changed()):
            last.restore()
            raise Changed(slots)

    with (
        model.register_forward_pre_hook(before),
        model.register_forward_hook(after, always_call=True),
        tracing_data(model.buffers),
    ):
        yield


def by_name(model: nn.Module, args: Any, kwargs: Any) -> dict[str, Any]:
    """As `dynamic_shapes` lists the arguments."""
    return dict(inspect.signature(model.forward).bind(*args, **(kwargs or {})).arguments)


def call_by_name(model: nn.Module, given: Any) -> Any:
    bound = inspect.BoundArguments(inspect.signature(model.forward), given)
    return model(*bound.args, **bound.kwargs)


def shapes_with_state(stateless: Stateless, given: Mapping[str, Any], shapes: Any) -> Any:
    """A state that the model makes may follow a dynamic size, as the batch."""
    if not shapes:
        return None
    own = (
        {name: shapes.get(name) for name in given}
        if isinstance(shapes, dict)
        else dict(zip(given, shapes, strict=True))
    )
    starts = [(each.unset, start) for each in stateless.kept for start in tensors_in(each.start)]
    return own, [dict.fromkeys(range(start.dim()), Dim.AUTO) if unset else None for unset, start in starts]


def name_state(model: Any, stateless: Stateless, named_inputs: int) -> None:
    """In an ONNX model of `stateless`, whose first inputs the user has named."""
    from onnxscript import ir

    ir.passes.common.OutputFixPass()(model)
    graph, count = model.graph, len(stateless.names)
    for value in graph.inputs[named_inputs:-count]:
        value.name = value.name.removeprefix("given_")
    stateless.check_names([value.name for value in (*graph.inputs[:-count], *graph.outputs[:-count])])
    for name, taken, given in zip(stateless.names, graph.inputs[-count:], graph.outputs[-count:], strict=True):
        taken.name, given.name, taken.meta[_IS_STATE] = name, name + NEXT, True
    ir.passes.common.NameFixPass()(model)
    model.metadata_props[METADATA] = stateless.description()


def own_inputs(inputs: Any) -> list[Any]:
    return [value for value in inputs if _IS_STATE not in value.meta]


def refuse_written_buffers(program: ExportedProgram) -> None:
    """For a program that no module's call was seen to make."""
    signature, ends = program.graph_signature, program.graph.find_nodes(op="output")[0].args[0]
    read = {end for end, spec in zip(ends, signature.output_specs, strict=True) if spec.kind == OutputKind.USER_OUTPUT}
    for node in reversed(program.graph.nodes):
        read.update(node.all_input_nodes if node in read else ())
    buffers = {signature.inputs_to_buffers.get(node.name) for node in program.graph.nodes if node in read}
    paths = [path for path in signature.buffers_to_mutate.values() if path.rpartition(".")[2] not in NO_STATE]
    if paths := [path for path in paths if path in buffers]:
        raise refusal(paths, "only a module's state can, and only if `torch.export` takes it with `strict=False`")


def _call_by_place(model: nn.Module, given: Any) -> Any:
    return model(*given)


def legacy_without_state(model: nn.Module, args: Any) -> Stateless | None:
    """That exporter runs the model in eager anyway, and so will tell of an error."""
    slots = []
    with suppress(Exception), rehearsal(model) as before:
        model(*cloned(args))
        slots = before.changed()
    return without_state(model, _call_by_place, args, slots) if slots else None


def legacy_options(stateless: Stateless, args: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The names and dynamic axes. They go by place, so the model's own inputs and outputs all need a name."""
    with rehearsal(stateless.model):
        results = stateless.model(*cloned(args))

    def names(kind: str, values: Any) -> list[str]:
        given, count = list(options[f"{kind}_names"] or ()), len(torch._C._jit_flatten(values)[0])
        return given + [f"{kind}{place}" for place in range(len(given), count)]

    inputs, outputs = names("input", args), names("output", (results,))
    stateless.check_names([*inputs, *outputs])
    axes = dict(options["dynamic_axes"] or {})
    for name, place, axis in _following(stateless, args, [axes.get(each, {}) for each in inputs]):
        for end in ("", NEXT):
            axes.setdefault(stateless.names[place] + end, {})[axis] = name
    return {
        "input_names": [*inputs, *stateless.names],
        "output_names": [*outputs, *(name + NEXT for name in stateless.names)],
        "dynamic_axes": axes,
    }


def _following(stateless: Stateless, args: Any, axes: list[Any]) -> Iterator[tuple[str, int, int]]:
    """For each named dynamic size, the states and their axes that grow with it."""
    tensors = torch._C._jit_flatten(args)[0]
    named = {id(tensor): each for tensor, each in zip(tensors, axes, strict=False) if isinstance(each, dict)}

    def doubling(name: str) -> Callable[[Tensor], Tensor]:
        def double(tensor: Tensor) -> Tensor:
            own = named.get(id(tensor), {})
            return tensor.repeat([2 if own.get(axis) == name else 1 for axis in range(tensor.dim())])

        return double

    for name in {name for each in named.values() for name in each.values()}:
        grown: list[Tensor] = []
        with suppress(Exception), rehearsal(stateless.model):  # a state that is set takes no other size
            stateless.model(*pytree.tree_map_only(Tensor, doubling(name), args))
            grown = tensors_in([each.slot.read() for each in stateless.kept])
        for place, (start, state) in enumerate(zip(stateless.start, grown, strict=False)):
            yield from (
                (name, place, axis) for axis in range(start.dim()) if state.shape[axis] == 2 * start.shape[axis]
            )
