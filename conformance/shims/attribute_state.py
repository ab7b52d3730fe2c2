"""Fault: an exported program forgets a state that its model assigns to a plain attribute, or to a submodule's buffer,
so its second call is wrong.

Cause: export takes the attribute's value for a constant, and follows only the outermost module's buffers.
Fix: export such a model again, with that state in buffers of the program. They start as the ONNX shims' inputs do.
A buffer has one shape, so a state that follows a dynamic size becomes an input and an output instead. One that grows
is left to stock PyTorch. So is a strict export, which does not tell what was assigned.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram, _trace
from torch.utils import _pytree as pytree

from conformance.shims import Claim, Shim
from conformance.shims.kernels.onnx_attributes import Slot, Snapshot, cloned, tensors_in, tracing_data
from conformance.shims.kernels.onnx_state import Kept, rehearsal, without_state
from conformance.shims.kernels.onnx_streaming import by_name, call_by_name
from conformance.shims.kernels.state_arguments import dynamic_sizes, export_with_state, input_sizes
from conformance.shims.mechanism.patching import attribute


def _is_attribute(slot: Slot) -> bool:
    return slot.name not in getattr(slot.owner, "_buffers", ())


def _kept(model: nn.Module, given: dict[str, Any]) -> list[Kept]:
    with rehearsal(model) as before:
        call_by_name(model, cloned(given))
        slots = before.changed()
    stateless = without_state(model, call_by_name, given, slots)
    return stateless.kept if stateless else []


@contextmanager
def _in_buffers(model: nn.Module, kept: list[Kept]) -> Iterator[None]:
    """Each call takes these states from buffers, and copies them back. One that lies in a buffer stays in that."""
    added = {
        each.slot: [f"kept_{name.replace('.', '_')}" for name in each.names]
        for each in kept
        if each.unset or _is_attribute(each.slot)
    }
    buffers: dict[Slot, list[Tensor]] = {}  # as the trace has them

    def take(module: nn.Module, inputs: Any) -> None:
        for each in kept:
            buffers[each.slot] = [getattr(module, name) for name in added.get(each.slot, ())] or [each.slot.read()]
            each.slot.write(pytree.tree_unflatten(cloned(buffers[each.slot]), pytree.tree_structure(each.start)))

    def give(module: nn.Module, inputs: Any, results: Any) -> None:
        for slot, own in buffers.items():
            for buffer, new in zip(own, tensors_in(slot.read()), strict=True):
                buffer.copy_(new.detach())
            if slot not in added:
                slot.write(own[0])

    with ExitStack() as stack:
        stack.callback(Snapshot(model, values=False).restore)
        for each in kept:
            for name, start in zip(added.get(each.slot, ()), tensors_in(each.start), strict=False):
                if hasattr(model, name):
                    raise KeyError(name)
                model.register_buffer(name, start.detach().clone())
                stack.callback(delattr, model, name)
        stack.enter_context(model.register_forward_pre_hook(take, prepend=True))
        stack.enter_context(model.register_forward_hook(give))
        yield


@contextmanager
def _noting_assignments(model: nn.Module) -> Iterator[dict[Slot, list[Tensor]]]:
    """The traced tensors that an export's call of the model leaves in each place. Stock PyTorch leaves some there."""
    assigned: dict[Slot, list[Tensor]] = {}
    snapshots = [Snapshot(model, values=False)]

    def before(*arguments: Any) -> None:
        snapshots.append(Snapshot(model, values=False))

    def after(*arguments: Any) -> None:
        last = snapshots.pop()
        slots = [slot for slot in last.changed() if _is_attribute(slot) or last.is_rebound(slot)]
        assigned.update({slot: tensors for slot in slots if (tensors := tensors_in(slot.read()))})

    try:
        with model.register_forward_pre_hook(before, prepend=True), model.register_forward_hook(after):
            yield assigned
    finally:
        if assigned:
            snapshots[0].restore()


def _export(
    stock: Callable[..., ExportedProgram],
    model: nn.Module,
    args: Any,
    kwargs: Any = None,
    dynamic_shapes: Any = None,
    **options: Any,
) -> ExportedProgram:
    """A model that assigns no tensor is traced once, and never run in eager."""
    export, example = partial(stock, **options), (args, kwargs, dynamic_shapes)
    if options.get("strict", True) or torch.onnx.is_in_onnx_export() or isinstance(model, torch.fx.GraphModule):
        return export(model, *example)
    with _noting_assignments(model) as assigned, tracing_data(model.buffers):
        program = export(model, *example)
    with suppress(Exception), warnings.catch_warnings():
        kept = _kept(model, by_name(model, args, kwargs)) if assigned else []
        if lost := [each for each in kept if each.slot in assigned]:
            warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
            places, traced = input_sizes(program), tensors_in([assigned.get(each.slot, each.start) for each in kept])
            follows = [{axis: places[size] for axis, size in dynamic_sizes(state).items()} for state in traced]
            if any(follows):  # all of the state then, so that the caller can start a new stream
                return export_with_state(export, model, example, kept, follows)
            with _in_buffers(model, lost), tracing_data(model.buffers):
                return export(model, *example)
    return program


def patch() -> AbstractContextManager[None]:
    return attribute(_trace, "_export", partial(_export, _trace._export))


class _Sums(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        self.total = x + (torch.zeros(2) if self.total is None else self.total)
        return self.total


def has_fault() -> bool:
    with warnings.catch_warnings(action="ignore"):
        module = torch.export.export(_Sums(), (torch.ones(2),)).module()
    return torch.equal(module(torch.ones(2)).clone(), module(torch.ones(2)))


shim = Shim(
    name="attribute-state",
    fault="an exported program forgets a state that its model assigns to an attribute or to a submodule's buffer",
    patch=patch,
    claims=[Claim("rnn/state/streamed-*", ["export", "export-core", "aoti"])],
    needs=["kept-state"],
    has_fault=has_fault,
)
