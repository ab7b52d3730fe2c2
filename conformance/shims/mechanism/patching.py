"""Reversible changes to torch's attributes, tables and kernels."""

from collections.abc import Callable, Iterator, MutableMapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch._C import DispatchKey
from torch._subclasses.fake_tensor import FakeTensorMode

_ABSENT = object()


@contextmanager
def together(*patches: AbstractContextManager[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield


@contextmanager
def attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Raises for a name that this torch lacks, since nothing would read it."""
    getattr(owner, name)
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


@contextmanager
def setting(config: Any, name: str, value: Any) -> Iterator[None]:
    """An entry of one of torch's config modules. For every thread: an override is one's own."""
    getattr(config, name)
    with config.patch({name: value}), attribute(config._config[name], "default", value):
        yield


@contextmanager
def entry(table: MutableMapping[Any, Any], key: Any, value: Any) -> Iterator[None]:
    before = table.get(key, _ABSENT)
    table[key] = value
    try:
        yield
    finally:
        if before is _ABSENT:
            del table[key]
        else:
            table[key] = before


@contextmanager
def python_kernel(operator: Any, key: DispatchKey, kernel: Callable[..., Any]) -> Iterator[None]:
    """A kernel that only tracing sees. The operator remembers which kernel it last chose, and must forget that."""
    try:
        with entry(operator.py_kernels, key, kernel):
            operator._dispatch_cache.clear()
            yield
    finally:
        operator._dispatch_cache.clear()


def decomposition(operator: Any, kernel: Callable[..., Any], when: Callable[..., bool]) -> AbstractContextManager[None]:
    """What a composite operator becomes `when` its positional arguments say so. Eager keeps its C++ kernel."""
    table, composite = torch._decomp.decomposition_table, DispatchKey.CompositeImplicitAutograd
    stock = operator.py_kernels.get(composite) or partial(operator._op_dk, composite)

    def chosen(*args: Any, **kwargs: Any) -> Any:
        return (kernel if when(*args) else stock)(*args, **kwargs)

    return together(
        python_kernel(operator, composite, chosen),
        python_kernel(operator, DispatchKey.Autograd, chosen),
        *([entry(table, operator, chosen)] if operator in table else []),
    )


@contextmanager
def meta_kernels(kernels: dict[Any, Callable[..., Any]]) -> Iterator[None]:
    """Kernels for meta tensors, and with that for fake ones."""
    with ExitStack() as stack:
        library = torch.library.Library("aten", "IMPL")
        stack.callback(library._destroy)
        for operator, kernel in kernels.items():
            stack.enter_context(python_kernel(operator, DispatchKey.Meta, kernel))
            stack.enter_context(entry(torch._decomp.meta_table, operator, kernel))
            # Straight to the dispatcher: `Library.impl` would refuse to shadow a kernel, or forget the older one.
            library.m.impl(operator.name().partition("::")[2], "Meta", kernel, False)  # type: ignore[union-attr]
        yield


@contextmanager
def separate_caches(tag: str) -> Iterator[None]:
    """Drop compiled code in memory on the way in and out, and give the code on disk keys of its own."""

    def forget() -> None:
        torch.compiler.reset()
        FakeTensorMode.cache_clear()

    config = torch.compiler.config
    if hasattr(config, "cache_key_tag"):
        on_disk = setting(config, "cache_key_tag", config.cache_key_tag + tag)
    else:
        from torch._inductor import config as inductor_config

        on_disk = setting(inductor_config, "force_disable_caches", True)
    forget()
    try:
        with on_disk:
            yield
    finally:
        forget()
