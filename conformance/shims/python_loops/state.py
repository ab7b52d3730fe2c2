"""All that a turn can reach, between two turns. One turn stands for the rest only if it changes nothing but tensors."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from conformance.shims.python_loops.sequences import Gathering, Model, Rows, alike
from conformance.shims.python_loops.tracer import Left, Tracer, Value

TRACED = (Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
Parts = Iterable[tuple[str, Any]]
#: What an object is apart from the objects that it holds, and those, each after the text that leads to it.
#: A tensor or a symbolic number is its own description.
Describe = Callable[[Any], tuple[Any, Parts]]


@dataclass
class Held:
    value: Value
    example: Any
    layout: str


def describe_model(model: Model) -> tuple[Any, Parts]:
    if isinstance(model, Gathering):
        return id(model.family if model is model.family[-1] else model), ()
    return (Rows, [("", model.tensor)]) if isinstance(model, Rows) else ((id(model), model.used), ())


class State:
    """By the shortest path to each thing, such as `self.cell.h`. `describe` is the tracer's."""

    def __init__(self, tracer: Tracer, roots: Parts, describe: Describe) -> None:
        self.python: dict[str, Any] = {}
        self.traced: dict[str, Held] = {}
        self.lists: dict[str, tuple[Any, list[Any]]] = {}
        seen: dict[int, tuple[str, Any]] = {}
        ahead = deque(roots)
        while ahead:
            path, thing = ahead.popleft()
            while path in self.python:
                path += " "
            if id(thing) in seen:
                self.python[path] = ("the same as", seen[id(thing)][0])
                continue
            self.python[path], parts = describe(thing)
            if isinstance(example := tracer.example(value := self.python[path]), TRACED):
                self.python[path] = Tensor if isinstance(example, Tensor) else example.node.expr
                self.traced[path] = Held(value, example, repr(getattr(example, "shape", None)))
            if (parts := list(parts)) or self.python[path] is list:
                seen[id(thing)] = path, thing
                ahead += [(path + step, part) for step, part in parts]
                if self.python[path] is list:
                    self.lists[path] = thing, [part for _, part in parts]

    def grown_since(self, earlier: "State") -> list[Gathering]:
        """The lists that got longer, or that a longer one with the same first or last item has replaced."""
        lengths, grown = {id(held): len(items) for held, items in earlier.lists.values()}, []
        for path, (held, items) in self.lists.items():
            _, old = earlier.lists.get(path, (None, []))
            continues = 0 < len(old) < len(items) and (items[0] is old[0] or items[-1] is old[-1])
            if continues or len(items) > lengths.get(id(held), len(items)):
                grown.append(Gathering(held, items))
        return grown

    def changes_since(self, before: "State") -> dict[str, tuple[Held, Held]]:
        """Where another tensor now is. Raises if anything else is not as it was."""
        for path in self.python | before.python:
            if path not in before.python or path not in self.python:
                raise Left(f"`{path.strip()}` comes or goes from turn to turn")
            if before.python[path] != self.python[path]:
                raise Left(f"`{path.strip()}` is not a tensor, and changes from turn to turn")
        changed = {}
        for path, new in self.traced.items():
            old = before.traced[path]
            if isinstance(new.example, torch.Tensor) and (old.example is not new.example or old.layout != new.layout):
                if old.example is new.example or not alike(old.example, new.example):
                    raise Left(f"the shape or dtype of `{path}` changes from turn to turn")
                changed[path] = old, new
        return changed
