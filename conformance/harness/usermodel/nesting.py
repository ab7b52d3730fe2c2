"""Finding the tensors in arguments and results, however they are nested."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor


def has_fields(value: Any) -> bool:
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
    return is_named_tuple or (dataclasses.is_dataclass(value) and not isinstance(value, type | Mapping))


def branches(value: Any) -> dict[Any, Any]:
    """The parts of a container, by field, key or place. Anything else has none."""
    if has_fields(value):
        names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names}
    if isinstance(value, Mapping):
        return {key: value[key] for key in value if isinstance(key, str | int)}
    return dict(enumerate(value)) if isinstance(value, tuple | list) else {}


def path_to(parent: str, container: Any, key: Any) -> str:
    return f"{parent}.{key}" if has_fields(container) else f"{parent}[{key!r}]"


def tensors_in(value: Any, path: str) -> Iterator[tuple[str, Tensor]]:
    """Each with the Python expression that leads to it from `path`."""
    if isinstance(value, Tensor):
        yield path, value
    for key, part in branches(value).items():
        yield from tensors_in(part, path_to(path, value, key))
