"""What a user's function returns: a model, the arguments of a call, and which of their sizes vary."""

import inspect
import random
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from conformance.harness.core.errors import Unavailable, UsageError, describe
from conformance.harness.system.loading import load_object
from conformance.harness.targets.routes.base import Inputs, Size
from conformance.harness.usermodel.declared_sizes import check_example, read_shapes
from conformance.harness.usermodel.nesting import tensors_in

_FORMS = "(model, inputs) or (model, inputs, dynamic_shapes)"


@dataclass
class UserModel:
    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    shapes: Any = None

    @property
    def arguments(self) -> dict[str, Any]:
        """All of them, by the names that `forward` has for them."""
        parameters = _signature(self.model).parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        rest = next((each.name for each in parameters if each.kind == each.VAR_POSITIONAL), "args")
        names += [f"{rest}[{place}]" for place in range(len(self.args))]
        return {**dict(zip(names, self.args, strict=False)), **self.kwargs}

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {path: tensor for name, value in self.arguments.items() for path, tensor in tensors_in(value, name)}

    @property
    def example(self) -> Inputs:
        """The tensors, in the order that a flat call takes them."""
        return tuple(x.detach().contiguous().clone().requires_grad_(x.requires_grad) for x in self.tensors.values())

    @property
    def dims(self) -> list[dict[int, Size]]:
        """`shapes`, for each tensor of `example`.

        As for `torch.export`, `*args` is one argument, and so is `**kwargs`. An entry for each of their parts will do.
        """
        shapes, signature = self.shapes, _signature(self.model)
        if hasattr(shapes, "dynamic_shapes"):  # a ShapesCollection
            shapes = shapes.dynamic_shapes(self.model, self.args, self.kwargs)
        binds = _binds(signature, self.args, self.kwargs)
        bound = signature.bind(*self.args, **self.kwargs).arguments if binds else self.arguments
        try:
            found = read_shapes(shapes, bound)
        except ValueError as error:
            if bound.keys() == self.arguments.keys():
                raise
            with suppress(ValueError):
                return list(read_shapes(shapes, self.arguments).values())
            raise error
        for rest in (each.name for each in signature.parameters.values() if each.kind == each.VAR_KEYWORD):
            for name in bound.get(rest, ()):
                found |= {path.replace(f"{rest}[{name!r}]", name, 1): axes for path, axes in found.items()}
        return [found[path] for path in self.tensors]


def load(reference: str, seed: int) -> UserModel:
    """With the same random numbers in every process, so that all cases have one model."""
    for seed_with in (random.seed, numpy.random.seed, torch.default_generator.manual_seed):
        seed_with(seed % 2**32)
    with torch.enable_grad():
        function = load_object(reference)
        if not callable(function) or isinstance(function, nn.Module):
            raise UsageError(f"{reference} is a {type(function).__name__}, not a function that returns {_FORMS}.")
        if not _binds(_signature(function), (), {}):
            raise UsageError(f"{reference} must take no arguments, but takes {_signature(function)}.")
        try:
            made = function()
        except BaseException as error:
            raise Unavailable(f"{reference} raises {describe(error)}") from error
    if not isinstance(made, tuple | list) or len(made) not in (2, 3):
        kind = f"{len(made)} values" if isinstance(made, tuple | list) else f"a {type(made).__name__}"
        raise UsageError(f"{reference} must return {_FORMS}, but returns {'None' if made is None else kind}.")
    model, inputs, *shapes = made
    if not isinstance(model, nn.Module):
        raise UsageError(f"{reference} must return an nn.Module first, but returns a {type(model).__name__}.")
    return checked(model, inputs, next(iter(shapes), None), reference)


def checked(model: nn.Module, inputs: Any, shapes: Any, reference: str) -> UserModel:
    """`reference` tells a message where they come from."""
    given = UserModel(model, *_split(model, inputs), shapes)
    if not given.tensors:
        raise UsageError(f"The inputs of {reference} hold no tensor.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        with suppress(Exception):  # or each copy would draw weights of its own
            model(*given.args, **given.kwargs)
    try:
        check_example(given.dims, given.tensors)
    except (ValueError, TypeError, RuntimeError) as error:  # a ShapesCollection raises any of them
        raise UsageError(f"The dynamic shapes of {reference} do not fit its inputs: {error}.") from error
    return given


def _signature(function: Any) -> inspect.Signature:
    with suppress(ValueError, TypeError, AttributeError):  # a scripted module may have none
        return inspect.signature(function.forward if isinstance(function, nn.Module) else function)
    return inspect.signature(lambda *args, **kwargs: None)


def _binds(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    with suppress(TypeError):
        return signature.bind(*args, **kwargs) is not None
    return False


def _split(model: nn.Module, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A dict at the end holds keywords if `forward` takes them, and is otherwise an argument like any other."""
    args = tuple(inputs) if type(inputs) in (tuple, list) else (inputs,)
    if isinstance(inputs, Mapping) or (len(args) > 1 and isinstance(args[-1], Mapping)):
        front, keywords = args[:-1], dict(args[-1])
        for before in [front[0], front] if len(front) == 1 and type(front[0]) is tuple else [front]:
            if _binds(_signature(model), before, keywords):
                return before, keywords
    return args, {}
