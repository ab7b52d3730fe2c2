"""Finding the state that a model keeps between calls, and a model that takes it and gives it back instead.

A buffer or an attribute is a state if a call changes it and a later result depends on it. That leaves out a cache,
and a result that is only put aside. Where it starts as `None`, its first value is the constant that the model then
works with. All this is found in eager calls, and held to further ones.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import torch
from torch import Tensor, nn
from torch.onnx import OnnxExporterError
from torch.utils import _pytree as pytree

from conformance.shims.kernels.onnx_attributes import (
    Flow,
    Slot,
    Snapshot,
    cloned,
    same_values,
    tensors_in,
    tracing_data,
    with_counts_hidden,
)

METADATA, NEXT = "rnn_conformance.state", "_next"
_INPUT, _MOST_STARTS = "input", 64
#: Calls a model with a tree of inputs.
Call = Callable[[nn.Module, Any], Any]


def refusal(paths: Sequence[str], why: str) -> OnnxExporterError:
    return OnnxExporterError(
        f"The model keeps a state in {', '.join(paths)}, which an ONNX file would forget between calls. It cannot "
        f"become an input and an output, because {why}. Take it as an argument of `forward`, and return the new one."
    )


@dataclass(frozen=True)
class Kept:
    slot: Slot
    start: Any  # tensors, nested as the attribute's are
    unset: bool  # whether the model makes its first value, and so for any sizes

    @property
    def names(self) -> list[str]:
        paths = [path for path, _ in pytree.tree_leaves_with_path(self.start)]
        return [".".join([self.slot.path, *(str(key).strip("[]'.") for key in path)]) for path in paths]


class Stateless(nn.Module):
    """Takes the model's inputs and a flat list of states. Gives its results and the next states."""

    def __init__(self, model: nn.Module, call: Call, kept: list[Kept]) -> None:
        super().__init__()
        self.model, self.call, self.kept, self.training = model, call, kept, model.training
        self.names = [name for each in kept for name in each.names]

    @property
    def start(self) -> list[Tensor]:
        return tensors_in([each.start for each in self.kept])

    def forward(self, given: Any, state: Sequence[Tensor]) -> tuple[Any, list[Tensor]]:
        before, copies = Snapshot(self.model, values=False), cloned(state)
        try:
            starts = pytree.tree_unflatten(copies, pytree.tree_structure([each.start for each in self.kept]))
            for each, start in zip(self.kept, starts, strict=True):
                each.slot.write(start)
            with tracing_data(lambda: copies):
                results = self.call(self.model, given)
            return results, cloned(tensors_in([each.slot.read() for each in self.kept]))
        finally:
            before.restore()

    def check_names(self, taken: Sequence[str | None]) -> None:
        if clashes := [name for name in self.names if name in taken or name + NEXT in taken]:
            raise refusal(clashes, "another input or output has its name, which `input_names` can change")

    def description(self) -> str:
        """For the file's metadata. A `start` is to be broadcast to its input's shape."""
        return json.dumps(
            {
                name: {"output": name + NEXT, "shape": list(start.shape), "start": _shortest(start).tolist()}
                for name, start in zip(self.names, self.start, strict=True)
            }
        )


def _shortest(tensor: Tensor) -> Tensor:
    for axis in range(tensor.dim()):
        if tensor.numel() and same_values(tensor, (first := tensor.narrow(axis, 0, 1)).expand_as(tensor)):
            tensor = first
    return tensor.reshape(()) if tensor.numel() == 1 else tensor


@contextmanager
def rehearsal(model: nn.Module) -> Iterator[Snapshot]:
    """Calls inside it leave the model and the random numbers as they were."""
    before = Snapshot(model)
    devices = {weight.device.index for weight in model.parameters() if weight.is_cuda}
    try:
        with torch.no_grad(), torch.random.fork_rng(devices):
            yield before
    finally:
        before.restore()


def _form(value: Any) -> Any:
    leaves, structure = pytree.tree_flatten(value)
    return structure, [(leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else None for leaf in leaves]


def _equal(a: Any, b: Any) -> bool:
    return _form(a) == _form(b) and all(map(same_values, tensors_in(a), tensors_in(b)))


def _followed(model: nn.Module, call: Call, given: Any, slots: list[Slot]) -> tuple[list[Kept], list[Tensor]]:
    """The states among these slots, with zeros for those that are unset, and the first call's constants."""
    with rehearsal(model) as before:
        call(model, cloned(given))
        shapes = {tensor.shape for slot in slots for tensor in tensors_in(slot.read())}
    with rehearsal(model):
        flow, inputs = Flow(shapes), [cloned(given), cloned(given)]
        flow.mark(inputs, _INPUT)
        with flow:
            call(model, inputs[0])
        constants, first = list(flow.constants), {slot: cloned(slot.read()) for slot in slots}
        for slot in slots:
            marks = flow.marks(slot.read())
            slot.write(cloned(first[slot]))
            flow.mark(slot.read(), slot, *marks)
        with flow:
            result = call(model, inputs[1])
        live, sources = flow.marks(result) | flow.read, {slot: flow.marks(slot.read()) for slot in slots}
        second = {slot: cloned(slot.read()) for slot in slots}
    for _ in slots:
        live |= {mark for slot in slots if slot in live for mark in sources[slot]}
    kept = []
    for slot in filter(live.__contains__, slots):
        start = before.value(slot)
        unset = _form(start) != _form(first[slot])
        if _INPUT not in sources[slot] and _equal(first[slot], second[slot]) and (unset or _equal(start, first[slot])):
            continue  # a cache
        if isinstance(slot.owner, torch.jit.ScriptModule):
            raise refusal([slot.path], "its module is scripted")
        if _form(first[slot]) != _form(second[slot]) or None in _form(first[slot])[1]:
            raise refusal([slot.path], "it does not hold tensors alone, of the same shapes after each call")
        kept.append(Kept(slot, pytree.tree_map(torch.zeros_like, first[slot]) if unset else start, unset))
    return kept, constants


def _refuse_counters(model: nn.Module, call: Call, given: Any, slots: list[Slot]) -> None:
    """A few calls need not show that one is read: it may reset the state at its hundredth step."""
    for slot in slots:
        leaves = pytree.tree_leaves(slot.read())
        if isinstance(slot.owner, torch.jit.ScriptModule) or len(tensors_in(leaves)) == len(leaves):
            continue
        with rehearsal(model):
            call(model, cloned(given))
            before = pytree.tree_leaves(slot.read())
            call(model, cloned(given))
            if (hidden := with_counts_hidden(before, slot.read())) is not None:
                slot.write(hidden)
                try:
                    call(model, cloned(given))
                except Exception:
                    raise refusal([slot.path], "it is a Python number") from None


def _starts(kept: list[Kept], constants: list[Tensor]) -> Iterator[list[Kept]]:
    """Zeros first."""
    leaves, structure = pytree.tree_flatten([each.start for each in kept])
    unset = [each.unset for each in kept for _ in each.names]
    choices = [
        [leaf, *(other for other in constants if free and _form(other) == _form(leaf) and other.any())]
        for leaf, free in zip(leaves, unset, strict=True)
    ]
    for chosen in islice(product(*choices), _MOST_STARTS):
        starts = pytree.tree_unflatten(chosen, structure)
        yield [replace(each, start=start) for each, start in zip(kept, starts, strict=True)]


def _varied(given: Any, zero_integers: bool) -> Any:
    """The example may hide the state, as zeros do, or a mask that resets it."""

    def vary(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point():
            return torch.rand(tensor.shape, generator=torch.Generator().manual_seed(0)).to(tensor)
        return ~tensor if tensor.dtype == torch.bool else tensor * (not zero_integers)

    return pytree.tree_map_only(Tensor, vary, given)


def _streams(model: nn.Module, call: Call, given: Any) -> list[tuple[list[Any], list[Any]]]:
    """Rows of calls, each with the model's results."""

    def stream(*calls: Any) -> tuple[list[Any], list[Any]]:
        with rehearsal(model):
            return list(calls), [cloned(tensors_in(call(model, cloned(inputs)))) for inputs in calls]

    streams = [stream(given, given, given)]
    for zero_integers in (False, True):
        with suppress(Exception):  # the model may take no such values
            streams.append(stream(other := _varied(given, zero_integers), given, other))
    return streams


def _replays(stateless: Stateless, calls: list[Any], expected: list[Any]) -> bool:
    state, found = stateless.start, []
    with rehearsal(stateless.model):
        for inputs in calls:
            results, state = stateless(cloned(inputs), state)
            found.append(cloned(tensors_in(results)))
    try:
        torch.testing.assert_close(found, expected, equal_nan=True)
    except AssertionError:
        return False
    return True


def without_state(model: nn.Module, call: Call, given: Any, slots: list[Slot]) -> Stateless | None:
    """`slots` are those that a call changes. None if the model keeps no state in them."""
    paths = [slot.path for slot in slots]
    try:
        kept, constants = _followed(model, call, given, slots)
        _refuse_counters(model, call, given, slots)
        streams = _streams(model, call, given)
        for started in _starts(kept, constants):
            stateless = Stateless(model, call, started)
            if all(_replays(stateless, *stream) for stream in streams):
                return stateless if kept else None
    except OnnxExporterError:
        raise
    except Exception as error:
        raise refusal(paths, f"calls on the example raise {type(error).__name__}") from error
    raise refusal(paths, "no fixed first value gives the model's results, or a part of it is no tensor")
