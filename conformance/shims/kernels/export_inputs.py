"""The example of an export, with what `dynamic_shapes` says of each of its parts, however that was spelled."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn
from torch.export import ShapesCollection
from torch.export.dynamic_shapes import _combine_args, _tree_map_with_path

Declared = tuple[Any, Any]  # a tensor and its Dims by axis, or an int and its hint


def spelled_out(model: nn.Module, args: Any, kwargs: Any, shapes: Any) -> Any:
    """A ShapesCollection, or AdditionalInputs, as plain containers."""
    return shapes.dynamic_shapes(model, args, kwargs) if hasattr(shapes, "dynamic_shapes") else shapes


def declared(model: nn.Module, args: Any, kwargs: Any, shapes: Any) -> list[Declared]:
    """The parts for which `shapes` has an entry."""
    found: list[Declared] = []

    def note(path: Any, value: Any, dims: Any) -> None:
        if dims:
            found.append((value, dict(enumerate(dims)) if isinstance(dims, tuple | list) else dims))

    if shapes := spelled_out(model, args, kwargs, shapes):
        given = _combine_args(model, args, kwargs)
        _tree_map_with_path(note, given if isinstance(shapes, dict) else type(shapes)(given.values()), shapes)
    return found


def collected(parts: Iterable[Declared]) -> ShapesCollection:
    """As `dynamic_shapes` for any signature. Raises for a dynamic int, which has no identity to go by."""
    shapes = ShapesCollection()
    for value, dims in parts:
        if not isinstance(value, Tensor):
            raise TypeError(f"{value!r} is no tensor")
        shapes[value] = dims
    return shapes
