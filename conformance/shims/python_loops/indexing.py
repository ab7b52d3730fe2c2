"""`x[key]` where the key has a symbolic number, which PyTorch's own indexing would fix."""

from typing import Any

import torch
from torch import SymInt, Tensor


def _dimensions(part: Any) -> int:
    """How many of them this part of a key indexes."""
    if isinstance(part, Tensor) and part.dtype in (torch.bool, torch.uint8):
        return part.dim()
    return int(not (part is None or part is Ellipsis or isinstance(part, bool)))


def _selected(x: Tensor, key: Any) -> tuple[Tensor, tuple[Any, ...]]:
    """A view with those numbers applied, and the rest of the key."""
    parts = key if isinstance(key, tuple) else (key,)
    dim, rest, skipped = 0, [], x.dim() - sum(map(_dimensions, parts))
    for part in parts:
        if isinstance(part, SymInt):
            x = x.select(dim, part)
        else:
            dim += skipped if part is Ellipsis else _dimensions(part)
            rest.append(part)
    return x, tuple(rest)


def get_item(x: Tensor, key: Any) -> Tensor:
    view, rest = _selected(x, key)
    return view[rest] if rest else view


def set_item(x: Tensor, key: Any, value: Any) -> None:
    view, rest = _selected(x, key)
    view[rest or ...] = value


def is_symbolic(key: Any) -> bool:
    return any(isinstance(part, SymInt) for part in (key if isinstance(key, tuple) else (key,)))
