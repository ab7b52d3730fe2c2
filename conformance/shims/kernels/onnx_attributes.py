"""What a model holds in its buffers and attributes, how a call changes that, and which of it a result depends on."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, is_dataclass
from types import SimpleNamespace
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from conformance.shims.mechanism.patching import attribute

#: A module's own bookkeeping, and statistics, on which no result depends while they are being gathered.
NO_STATE = {*vars(nn.Module()), "_flat_weights", "_flat_weight_refs"}
NO_STATE |= {"running_mean", "running_var", "num_batches_tracked"}
_ABSENT = object()
_OVERWRITING = ("copy_", "fill_", "zero_")


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, Tensor)]


def cloned(value: Any) -> Any:
    return pytree.tree_map_only(Tensor, torch.clone, value)


def same_values(a: Tensor, b: Tensor) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and bool(((a == b) | ((a != a) & (b != b))).all())


@dataclass(frozen=True)
class Slot:
    path: str
    owner: Any = field(compare=False)

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def read(self) -> Any:
        return getattr(self.owner, self.name, _ABSENT)

    def write(self, value: Any) -> None:
        """Past `nn.Module.__setattr__`, which an exporter listens to."""
        if isinstance(self.owner, torch.jit.ScriptModule):
            setattr(self.owner, self.name, value)
        elif self.name in getattr(self.owner, "_buffers", ()):
            self.owner._buffers[self.name] = value
        elif value is _ABSENT:
            del vars(self.owner)[self.name]
        else:
            vars(self.owner)[self.name] = value


def _is_record(value: Any) -> bool:
    """An object other than a module in which a state may lie."""
    if callable(value) or isinstance(value, Tensor) or not hasattr(value, "__dict__"):
        return False
    holds_tensor = any(isinstance(part, Tensor) for part in vars(value).values())
    return holds_tensor or is_dataclass(value) or isinstance(value, SimpleNamespace)


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """With its buffers. A scripted module has them in C++."""
    if not isinstance(module, torch.jit.ScriptModule):
        return {**vars(module), **module._buffers}
    held = dict(torch._C._jit_debug_module_iterators(module._c)["named_attributes"])  # type: ignore[attr-defined]
    return {name: value for name, value in held.items() if name not in module._modules}


def _slots(model: nn.Module) -> Iterator[Slot]:
    for prefix, module in model.named_modules():
        for name, value in attributes_of(module).items():
            if name not in NO_STATE:
                yield (slot := Slot(f"{prefix}.{name}".lstrip("."), module))
                if _is_record(value):
                    yield from (Slot(f"{slot.path}.{inner}", value) for inner in vars(value))


def _writes(leaf: Any) -> int:
    return leaf._version if isinstance(leaf, Tensor) and not leaf.is_inference() else 0


def _has_values(leaf: Any) -> bool:
    return type(leaf) is Tensor and leaf.layout == torch.strided and not (leaf.is_meta or leaf.is_quantized)


class Snapshot:
    """With `values`, it also sees a write through `.data`, and can undo a write in place. A trace has none."""

    def __init__(self, model: nn.Module, values: bool = True) -> None:
        self._model, self._held = model, {slot: pytree.tree_flatten(slot.read()) for slot in _slots(model)}
        leaves = [leaf for each, _ in self._held.values() for leaf in each]
        self._counts = {id(leaf): _writes(leaf) for leaf in leaves}
        self._copies = {id(leaf): leaf.detach().clone() for leaf in leaves if values and _has_values(leaf)}

    def value(self, slot: Slot) -> Any:
        """As it was then."""
        leaves, structure = self._held.get(slot) or pytree.tree_flatten(_ABSENT)
        return pytree.tree_unflatten([self._copies.get(id(leaf), leaf) for leaf in leaves], structure)

    def is_rebound(self, slot: Slot) -> bool:
        (old, structure), (new, now) = self._held.get(slot, ([], None)), pytree.tree_flatten(slot.read())
        plain = bool | int | float | str
        return structure != now or not all(
            a is b or (isinstance(a, plain) and isinstance(b, plain) and a == b) for a, b in zip(old, new, strict=True)
        )

    def _is_written(self, leaf: Any) -> bool:
        copy = self._copies.get(id(leaf))
        return _writes(leaf) != self._counts[id(leaf)] or (copy is not None and not same_values(leaf, copy))

    def changed(self) -> list[Slot]:
        slots = _slots(self._model)
        return [slot for slot in slots if self.is_rebound(slot) or any(map(self._is_written, self._held[slot][0]))]

    def restore(self) -> None:
        for slot in self.changed():
            leaves, structure = self._held.get(slot) or pytree.tree_flatten(_ABSENT)
            for leaf in leaves:
                if id(leaf) in self._copies and self._is_written(leaf):
                    leaf.data.copy_(self._copies[id(leaf)])
            if self.is_rebound(slot):
                slot.write(pytree.tree_unflatten(leaves, structure))


def tracing_data(state: Callable[[], Iterable[Tensor]]) -> AbstractContextManager[None]:
    """For a block in which a trace follows `.data`, by which older models detach a state or write to it."""
    stock = vars(torch._C.TensorBase)["data"]

    def is_state(tensor: Tensor) -> bool:
        return any(tensor is each for each in state())

    def get(tensor: Tensor) -> Tensor:
        if sys._getframe(1).f_globals.get("__name__", "").startswith(("torch.", "conformance.shims.")):
            return stock.__get__(tensor)
        return tensor if is_state(tensor) else tensor.detach()

    def put(tensor: Tensor, value: Tensor) -> None:
        tensor.copy_(value) if is_state(tensor) else stock.__set__(tensor, value)

    return attribute(Tensor, "data", property(get, put))


class WriteOnly:
    """Takes what a count of calls or a log takes, and raises for anything else."""

    def __add__(self, other: object) -> Self:
        return self

    __radd__ = __sub__ = __add__

    def append(self, item: object) -> None:
        pass

    def __bool__(self) -> NoReturn:
        raise TypeError

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError


def with_counts_hidden(before: list[Any], value: Any) -> Any:
    """`value`, with a `WriteOnly` for each Python number that is not as in `before`, its leaves of a call ago.

    None if there is no such number, or if it has other leaves now.
    """
    leaves, structure = pytree.tree_flatten(value)
    moved = [isinstance(new, int | float) and repr(new) != repr(old) for old, new in zip(before, leaves, strict=False)]
    if len(before) != len(leaves) or not any(moved):
        return None
    return pytree.tree_unflatten([WriteOnly() if hide else x for hide, x in zip(moved, leaves, strict=True)], structure)


class Flow(TorchDispatchMode):
    """Follows marks from tensors to all that is computed from their values."""

    supports_higher_order_operators = True

    def __init__(self, shapes: set[torch.Size]) -> None:
        super().__init__()
        self._marks, self._shapes = WeakIdKeyDictionary(), shapes
        #: The marks of tensors that Python has read, and so may have branched on.
        self.read: set[Any] = set()
        #: The operands of those `shapes` that had no mark.
        self.constants: list[Tensor] = []

    def marks(self, value: Any) -> set[Any]:
        strided = [tensor for tensor in tensors_in(value) if tensor.layout == torch.strided]
        return {mark for tensor in strided for mark in self._marks.get(tensor.untyped_storage(), ())}

    def mark(self, value: Any, *marks: Any) -> None:
        for tensor in tensors_in(value):
            if tensor.layout == torch.strided:
                self._marks[tensor.untyped_storage()] = set(marks)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, operands = func.__name__.partition(".")[0], (args, kwargs)
        for tensor in tensors_in(operands):
            unmarked = tensor.shape in self._shapes and not self.marks(tensor)
            if unmarked and not any(same_values(tensor, other) for other in self.constants):
                self.constants.append(tensor.clone())
        result = func(*args, **(kwargs or {}))
        overwrites = name in _OVERWRITING and args[0].nbytes == args[0].untyped_storage().nbytes()
        if overwrites or name.startswith("new_") or name.endswith("_like"):
            operands = args[1:]
        self.mark(result, *self.marks(operands))
        if isinstance(result, bool | int | float):
            self.read |= self.marks(operands)
        return result
