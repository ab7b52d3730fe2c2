"""Running an operator without data, and holding what it gives to the real kernel's results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef

from conformance.harness.core.failure import attempt, require
from conformance.harness.core.values import leaves
from conformance.harness.core.verdicts import Stage
from conformance.meta.samples.base import Sample


def converted(arguments: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(arguments, tuple | list):
        return type(arguments)(converted(argument, convert) for argument in arguments)
    return convert(arguments) if isinstance(arguments, Tensor) else arguments


@contextmanager
def faking() -> Iterator[FakeTensorMode]:
    """Fake tensors as a compiler uses them, but with no recourse to running the real kernel on zeros."""
    from torch.fx.experimental.symbolic_shapes import ShapeEnv  # late, or listing the cases would import SymPy

    mode = FakeTensorMode(allow_fallback_kernels=False, shape_env=ShapeEnv())
    with attempt(Stage.RUN), enable_python_dispatcher(), mode:
        yield mode


def example_value(size: Any) -> int | None:
    """The value that a size has for the sample's inputs, without guarding on it. None if it depends on data."""
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

    if isinstance(size, int):
        return size
    return None if free_unbacked_symbols(size) else int(size.node.hint)


@dataclass(frozen=True)
class Call:
    """The tensors that went into an operator, and all that came out."""

    inputs: list[Tensor]
    results: list[Tensor | None]
    #: For each result, the first input or result that has its storage, in words.
    storages: list[str | None]


def call(operator: Any, arguments: tuple[Any, ...]) -> Call:
    """Storages are noted before the call, so a result is new even if the operator then points its inputs into it."""
    inputs = [leaf for leaf in leaves(arguments) if isinstance(leaf, Tensor)]
    owners: dict[StorageWeakRef, str] = {}

    def owner(tensor: Tensor, name: str) -> str:
        return owners.setdefault(StorageWeakRef(tensor.untyped_storage()), name)

    for position, tensor in enumerate(inputs):
        owner(tensor, f"input {position}")
    results = leaves(operator(*arguments))
    storages = [None if result is None else owner(result, f"result {n}") for n, result in enumerate(results)]
    return Call(inputs, results, storages)


def _require_sizes(sample: Sample, position: int, got: Tensor, expected: Tensor) -> None:
    __tracebackhide__ = True
    if position in sample.opaque:
        require(got.dim() == expected.dim(), f"result {position} has {got.dim()} axes, expected {expected.dim()}")
        return
    # Data decide the number of steps and rows, never that of features.
    open_axes = range(max(1, expected.dim() - 1) if position in sample.open_sizes else 0)
    for what, sizes, wanted in (("shape", got.shape, expected.shape), ("strides", got.stride(), expected.stride())):
        agrees = len(sizes) == len(wanted) and all(
            value == wanted[axis] or (value is None and axis in open_axes)
            for axis, value in enumerate(map(example_value, sizes))
        )
        require(agrees, f"result {position} has {what} {tuple(sizes)}, expected {tuple(wanted)}")


def require_agreement(sample: Sample, found: Call) -> None:
    """A call without data gave the real shapes, strides, dtypes and aliasing, on the device of its input."""
    __tracebackhide__ = True
    with attempt(Stage.RUN):
        real = call(sample.reference, sample.arguments)
    count = len(real.results)
    require(len(found.results) == count, f"there are {len(found.results)} results, expected {count}")
    for position, (got, expected) in enumerate(zip(found.results, real.results, strict=True)):
        if expected is None or got is None:
            kinds = ["None" if result is None else "a tensor" for result in (got, expected)]
            require(got is expected, f"result {position} is {kinds[0]}, expected {kinds[1]}")
            continue
        require(got.dtype == expected.dtype, f"result {position} has dtype {got.dtype}, expected {expected.dtype}")
        _require_sizes(sample, position, got, expected)
        device = (expected if expected.dtype == torch.int64 else found.inputs[0]).device  # lengths stay on the CPU
        require(got.device == device, f"result {position} is on {got.device}, expected {device}")
        storages = [each.storages[position] for each in (found, real)]
        words = ["its own storage" if name == f"result {position}" else f"the storage of {name}" for name in storages]
        require(storages[0] == storages[1], f"result {position} has {words[0]}, expected {words[1]}")


def require_symbolic(sample: Sample, found: Call) -> None:
    """No input's size was fixed by a guard, and no result has a plain number for a size that varies."""
    __tracebackhide__ = True
    tensors = {f"input {position}": tensor for position, tensor in enumerate(found.inputs)}
    tensors |= {f"result {position}": tensor for position, tensor in enumerate(found.results) if tensor is not None}
    for name, tensor in tensors.items():
        for size in tensor.shape:
            require(_varies(size) or example_value(size) not in sample.symbolic, f"size {size} of {name} was fixed")


def _varies(size: Any) -> bool:
    return not (isinstance(size, int) or size.node.expr.is_number)
