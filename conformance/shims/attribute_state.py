"""Fault: an exported program forgets a state that its model keeps in a plain attribute, so its second call is wrong.

Cause: export takes the attribute's value for a constant, and drops what the model assigns to it.
Fix: export such a model again, with that state in buffers of the program. They start as the ONNX shims' inputs do.
A state that no buffer can hold, as one that grows or follows a dynamic size, is left to stock PyTorch. So is a
strict export, which does not tell what was assigned.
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
from conformance.shims.kernels.onnx_attributes import Slot, Snapshot, cloned, tensors_in
from conformance.shims.kernels.onnx_state import Kept, rehearsal, without_state
from conformance.shims.kernels.onnx_streaming import by_name, call_by_name
from conformance.shims.mechanism.patching import attribute


def _is_attribute(slot: Slot) -> bool:
    return slot.name not in getattr(slot.owner, "_buffers", ())


def _kept(model: nn.Module, given: dict[str, Any]) -> list[Kept]:
    with rehearsal(model) as before:
        call_by_name(model, cloned(given))
        slots = before.changed()
    stateless = without_state(model, call_by_name, given, slots)
    return [each for each in stateless.kept if _is_attribute(each.slot)] if stateless else []


@contextmanager
def _in_buffers(model: nn.Module, kept: list[Kept]) -> Iterator[None]:
    """Each call takes these attributes from new buffers, and copies them back."""
    names = [[f"kept_{name.replace('.', '_')}" for name in each.names] for each in kept]
    structures = [pytree.tree_structure(each.start) for each in kept]

    def take(module: nn.Module, inputs: Any) -> None:
        for each, own, structure in zip(kept, names, structures, strict=True):
            state = pytree.tree_unflatten([getattr(module, name).clone() for name in own], structure)
            setattr(each.slot.owner, each.slot.name, state)

    def give(module: nn.Module, inputs: Any, results: Any) -> None:
        for each, own in zip(kept, names, strict=True):
            for name, new in zip(own, tensors_in(getattr(each.slot.owner, each.slot.name)), strict=True):
                getattr(module, name).copy_(new.detach())

    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
        stack.callback(Snapshot(model, values=False).restore)
        for each, own in zip(kept, names, strict=True):
            for name, start in zip(own, tensors_in(each.start), strict=True):
                if hasattr(model, name):
                    raise KeyError(name)
                model.register_buffer(name, start.detach().clone())
                stack.callback(delattr, model, name)
        stack.enter_context(model.register_forward_pre_hook(take, prepend=True))
        stack.enter_context(model.register_forward_hook(give))
        yield


def _export(
    stock: Callable[..., ExportedProgram], model: nn.Module, args: Any, kwargs: Any = None, *more: Any, **options: Any
) -> ExportedProgram:
    """A model that assigns no tensor is traced once, and never run in eager."""
    export = partial(stock, model, args, kwargs, *more, **options)
    if torch.onnx.is_in_onnx_export() or isinstance(model, torch.fx.GraphModule):
        return export()
    changed: list[Slot] = []
    stock_detect = _trace._detect_attribute_assignment

    @contextmanager
    def detect(traced: nn.Module) -> Iterator[None]:  # which puts the attributes back as it ends
        with stock_detect(traced):
            before = Snapshot(traced, values=False)
            yield
            changed.extend(slot for slot in before.changed() if _is_attribute(slot) and tensors_in(slot.read()))

    with attribute(_trace, "_detect_attribute_assignment", detect):
        program = export()
    with suppress(Exception):
        if changed and (kept := _kept(model, by_name(model, args, kwargs))):
            with _in_buffers(model, kept):
                return export()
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
    fault="an exported program forgets a state that its model keeps in a plain attribute",
    patch=patch,
    claims=[Claim("rnn/state/streamed-*", ["export", "export-core", "aoti"])],
    needs=["kept-state"],
    has_fault=has_fault,
)
