"""Reading `dynamic_shapes` as `torch.export` spells them. What does not fit the inputs raises `ValueError`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from conformance.harness.pytorch import compat
from conformance.harness.targets.routes.base import Size
from conformance.harness.usermodel.nesting import branches, path_to


def read_shapes(shapes: Any, arguments: Mapping[str, Any]) -> dict[str, dict[int, Size]]:
    """The axes that vary, by the path of each tensor among the arguments."""
    specs = _specs_of(shapes or None, arguments, "dynamic_shapes")
    return dict(found for name, value in arguments.items() for found in _dims(value, specs.get(name), name))


def check_example(dims: Sequence[Mapping[int, Size]], tensors: Mapping[str, Tensor]) -> None:
    first: dict[str, tuple[str, int, Size]] = {}
    for (path, x), axes in zip(tensors.items(), dims, strict=True):
        for axis, size in axes.items():
            told = f"{path}.shape[{axis}] is {x.shape[axis]}"
            root, rest = divmod(x.shape[axis] - size.offset, size.scale)
            if rest or not size.allows(root):
                bounds = "".join(f", {word}={n}" for word, n in (("min", size.low), ("max", size.high)) if n)
                raise ValueError(f"{told}, which is no value of {size.hint or size}{bounds}")
            other, value, like = first.setdefault(size.root, (told, root, size))
            if value != root:
                raise ValueError(f"{other} and {told}, but both have the size {size.root}")
            if not size.hint and (like.low, like.high) != (size.low, size.high):
                raise ValueError(f"two Dims are named {size.root}, and have other bounds")


def changed(size: Size, **facts: Any) -> Size:
    return Size.of(**{**vars(size), **facts})


def _specs_of(spec: Any, parts: Mapping[Any, Any], path: str) -> Mapping[Any, Any]:
    if spec is None:
        return {}
    if isinstance(spec, Mapping):
        if unknown := [key for key in spec if key not in parts]:
            raise ValueError(f"{path} has no {unknown[0]!r}, only {', '.join(map(repr, parts))}")
        return spec
    if not isinstance(spec, tuple | list) or len(spec) != len(parts):
        raise ValueError(f"{path} needs a dict, or an entry for each of its {len(parts)} parts")
    return dict(zip(parts, spec, strict=True))


def _dims(value: Any, spec: Any, path: str) -> Iterator[tuple[str, dict[int, Size]]]:
    if isinstance(value, Tensor):
        if isinstance(spec, Mapping):
            spec = {axis + value.dim() if axis in range(-value.dim(), 0) else axis: dim for axis, dim in spec.items()}
        axes = _specs_of(spec, dict(enumerate(value.shape)), f"the shape of {path}")
        yield path, {axis: size for axis, dim in axes.items() if (size := _size(dim, value.shape[axis], path))}
    elif parts := branches(value):
        specs = _specs_of(spec, parts, path)
        for key, part in parts.items():
            yield from _dims(part, specs.get(key), path_to(path, value, key))
    elif spec and spec != torch.export.Dim.STATIC:
        raise ValueError(f"{path} is no tensor, and so is a constant here. Give it None, or pass it as a tensor")


def _size(dim: Any, example: int, path: str) -> Size | None:
    """Axes that have a hint in place of a name are taken to vary together, if they are equally long."""
    if dim is None or isinstance(dim, int):
        return None
    try:
        facts = compat.read_dim(torch.export.Dim(dim) if isinstance(dim, str) else dim)
    except (AttributeError, AssertionError):
        raise ValueError(f"{dim!r}, for {path}, is no torch.export.Dim") from None
    if facts.get("hint") == "STATIC":
        return None
    return Size.of(**{"root": f"size{example}", **facts})
