"""Fault: an exported program is silently wrong at a size of 1 if its model branches on that. And a size that is 1 in
the example cannot be dynamic.

Cause: export traces as if each dynamic size were at least 2. So such a branch leaves no guard, though the program
accepts 1, and a size that is 1 is no symbol at all.
Fix: keep a guard for each branch of the model's own. Where an example's size of 1 fails the export, trace with 2.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, _trace
from torch.utils import _pytree as pytree

from conformance.shims import Claim, Shim
from conformance.shims.kernels.export_inputs import collected, declared
from conformance.shims.kernels.onnx_guards import allows, guard_branches, watching_branches
from conformance.shims.mechanism.patching import attribute, together


def _must_vary(dim: Any) -> bool:
    return isinstance(dim, Dim) or getattr(dim, "type", None) == Dim.DYNAMIC.type


def _widened(value: Any, dims: Any) -> Any:
    for axis, dim in dims.items() if isinstance(value, Tensor) else ():
        if value.shape[axis] == 1 and _must_vary(dim):
            value = torch.cat([value.detach()] * 2, axis).requires_grad_(value.requires_grad)
    return value


def _export(
    stock: Callable[..., ExportedProgram],
    model: nn.Module,
    args: Any,
    kwargs: Any = None,
    dynamic_shapes: Any = None,
    **options: Any,
) -> ExportedProgram:
    def export(*example: Any) -> ExportedProgram:
        guard_branches(program := stock(model, *example, **options))
        return program

    if torch.onnx.is_in_onnx_export():  # which traces a size of 1 as any other
        return stock(model, args, kwargs, dynamic_shapes, **options)
    try:
        return export(args, kwargs, dynamic_shapes)
    except Exception:
        with suppress(Exception):
            parts = declared(model, args, kwargs, dynamic_shapes)
            wide = {id(value): _widened(value, dims) for value, dims in parts}
            if any(wide[id(value)] is not value for value, _ in parts):
                example = pytree.tree_map(lambda value: wide.get(id(value), value), (args, kwargs))
                program = export(*example, collected((wide[id(value)], dims) for value, dims in parts))
                if allows(program, {id(wide[id(value)]): value for value, _ in parts}):
                    return program
        raise


def patch() -> AbstractContextManager[None]:
    return together(watching_branches(), attribute(_trace, "_export", partial(_export, _trace._export)))


class _Doubles(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * 2


def has_fault() -> bool:
    with suppress(Exception):
        torch.export.export(_Doubles(), (torch.ones(1),), dynamic_shapes=({0: Dim.DYNAMIC},))
        return False
    return True


shim = Shim(
    name="size-one",
    fault="an exported program takes the wrong branch at a size of 1, and an example's size of 1 cannot be dynamic",
    patch=patch,
    claims=[
        Claim("rnn/sizes/branch-single-*", ["export", "export-strict", "export-core"]),
        Claim("rnn/sizes/example-of-one-*", ["export", "export-strict", "export-core", "aoti"]),
    ],
    has_fault=has_fault,
)
