"""Running an operator without data, and holding what it gives to the real kernel's results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef

from conformance.harness.results.outcome import attempt, require
from conformance.harness.results.verdicts import Stage
from conformance.harness.spec.trees import leaves
from conformance.meta.samples import Sample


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


def _aliases(results: list[Tensor], arguments: Any) -> list[int]:
    """For each result, the position of the first argument or result that has the same storage."""
    tensors = [tensor for tensor in [*leaves(arguments), *results] if isinstance(tensor, Tensor)]
    storages = [StorageWeakRef(tensor.untyped_storage()) for tensor in tensors]
    return [storages.index(storage) for storage in storages[-len(results) :]]


def require_agreement(sample: Sample, arguments: Any, results: Any) -> None:
    """`results`, from `arguments` without data, have the real shapes, strides, dtypes and aliasing."""
    __tracebackhide__ = True
    found = leaves(results)
    if sample.documented is None:
        with attempt(Stage.RUN):
            real = leaves(sample.operator(*sample.arguments))
    else:
        dtype = leaves(sample.arguments)[0].dtype
        real = [torch.empty(shape or 0, dtype=dtype if shape else torch.uint8) for shape in sample.documented]
    require(len(found) == len(real), f"there are {len(found)} results, expected {len(real)}")
    for position, (got, expected) in enumerate(zip(found, real, strict=True)):
        if expected is None or got is None:
            require(got is expected, f"result {position} is {type(got).__name__}, expected {type(expected).__name__}")
            continue
        require(got.dtype == expected.dtype, f"result {position} has dtype {got.dtype}, expected {expected.dtype}")
        if sample.documented is not None and sample.documented[position] is None:
            continue
        for what, sizes, wanted in (("shape", got.shape, expected.shape), ("strides", got.stride(), expected.stride())):
            values = tuple(map(example_value, sizes))
            may_be_open = position in sample.open_sizes
            agrees = len(values) == len(wanted) and all(
                value == size or (value is None and may_be_open) for value, size in zip(values, wanted, strict=False)
            )
            require(agrees, f"result {position} has {what} {tuple(sizes)}, expected {tuple(wanted)}")
    if sample.documented is None:
        sharing, expected_sharing = _aliases(found, arguments), _aliases(real, sample.arguments)
        require(sharing == expected_sharing, f"the results use the storages {sharing}, expected {expected_sharing}")
