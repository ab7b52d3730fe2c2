"""What Dynamo holds in place of a program's objects: our stand-in, and all that a turn can reach, for `State`."""

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.variables.base import AttributeMutationNew, VariableTracker

from conformance.shims.python_loops import calls
from conformance.shims.python_loops.sequences import Gathering, Model, misuse
from conformance.shims.python_loops.state import Parts, describe_model
from conformance.shims.python_loops.tracer import Left, Place, Value

TRACED = (variables.TensorVariable, variables.SymNodeVariable)
_BOOKKEEPING = {
    "source",
    "source_location",
    "mutation_type",
    "value",
    "f_globals",
    "original_items",
    "should_reconstruct_all",
}


class StandIn(VariableTracker):
    """A model of `sequences`, or the iterator of a `for`. Every use that is not named here leaves the loop."""

    _nonvar_fields = {"tracer", "place", "model", "values", *VariableTracker._nonvar_fields}  # noqa: RUF012
    tracer: Any
    place: Place
    model: Model
    values: Iterator[Value] | None = None

    def leave(self, *arguments: Any, **options: Any) -> Any:
        """Dynamo's tracer raises, to trace the frame afresh."""
        self.tracer.leave(self.place, Left(misuse(self.model)))

    def python_type(self) -> type:
        return self.model.kind

    def is_python_constant(self) -> bool:
        return False

    def bool_impl(self, tx: Any) -> Any:
        return variables.ConstantVariable.create(True) if isinstance(self.model, Gathering) else self.leave()

    def next_variable(self, tx: Any) -> Any:
        return self.leave() if self.values is None else self.tracer.variable(next(self.values), self.place)

    def var_getattr(self, tx: Any, name: str) -> Any:
        return variables.GetAttrVariable(self, name) if name in calls.LIST_METHODS else self.leave()

    tp_getattro_impl = var_getattr  # the names of newer versions
    nb_bool_impl = bool_impl

    def call_method(self, tx: Any, name: str, arguments: Any, options: Any) -> Any:
        return self.tracer.attempt(name if name in calls.LIST_METHODS else None, [self, *arguments], options)


for _name in dir(VariableTracker):
    _is_use = _name.endswith("_impl") or _name.startswith(
        ("sq_", "mp_", "call_", "reconstruct", "unpack_", "as_p", "get_id")
    )
    if _is_use and _name not in vars(StandIn):
        setattr(StandIn, _name, StandIn.leave)


def roots(tx: Any, live: list[str]) -> Parts:
    """Dynamo knows of every change to an object from outside the frame."""
    effects = tx.output.side_effects
    yield from ((name, tx.symbolic_locals[name].unwrap()) for name in live if name in tx.symbolic_locals)
    for each in effects.id_to_variable.values():
        if each.source is not None and effects.is_modified(each):
            yield re.sub(r"^[LG]\['(\w+)'\]", r"\1", each.source.name), each
    yield "a random number or a hook", (len(tx.output.random_calls), len(effects.tensor_hooks))


def describe(effects: Any, thing: Any) -> tuple[Any, Parts]:
    if isinstance(thing, list | tuple):
        return tuple, [(f"[{at}]", _unwrapped(item)) for at, item in enumerate(thing)]
    if isinstance(thing, dict):
        return tuple(map(_key, thing)), [(f"[{_key(key)}]", _unwrapped(item)) for key, item in thing.items()]
    if not isinstance(thing, VariableTracker):
        return repr(thing) if isinstance(thing, int | float | str | None) else type(thing), ()
    if not thing.is_realized():
        source = getattr(vars(thing)["_cache"], "source", None)  # none if it is computed from what was given
        return (source, ()) if source is not None else describe(effects, thing.realize())
    if isinstance(thing, StandIn):
        return describe_model(thing.model)
    if isinstance(thing, variables.LocalGeneratorObjectVariable):
        return object(), ()  # which equals no other
    if isinstance(thing, variables.BaseListVariable):
        is_own = type(thing) is variables.ListVariable and thing.source is None
        return list if is_own else type(thing), [(f"[{at}]", item.unwrap()) for at, item in enumerate(thing.items)]
    stored = effects.store_attr_mutations.get(thing, {})
    parts = [("" if name == "cell_contents" else f".{name}", each.unwrap()) for name, each in stored.items()]
    if isinstance(thing, TRACED):
        return thing, parts
    if isinstance(thing, variables.ConstantVariable):
        return repr(thing.value), ()
    fields = {name: each for name, each in vars(thing).items() if name not in _BOOKKEEPING}
    if thing.source is not None:  # but for these, it is as it was outside
        fields = {
            name: each
            for name, each in fields.items()
            if name in ("items", "index", "_base_vt", "pre_existing_contents")
        }
    parts += [("" if name == "items" else f".{name}", _unwrapped(each)) for name, each in fields.items()]
    value = getattr(thing, "value", getattr(thing, "fn", None))
    is_blank = isinstance(thing.mutation_type, AttributeMutationNew) and not getattr(value, "__dict__", None)
    if is_blank or isinstance(value, torch.nn.Module | VariableTracker):
        value = None  # The parts say all. Not so for an enum's member, which Dynamo may take for new.
    return (type(thing), thing.source, id(value)), parts


def _unwrapped(thing: Any) -> Any:
    return thing.unwrap() if isinstance(thing, VariableTracker) else thing


def _key(key: Any) -> str:
    key = getattr(key, "vt", key)
    return (
        repr(key.as_python_constant())
        if isinstance(key, VariableTracker) and key.is_python_constant()
        else str(key if isinstance(key, str) else id(key))
    )
