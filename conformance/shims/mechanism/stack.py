"""Applying and reverting shims. They patch the process, so one thread should do this at a time."""

import atexit
import hashlib
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from conformance.harness.core.errors import UsageError
from conformance.shims.mechanism.registry import entered, resolve
from conformance.shims.mechanism.shim import Shim

_on: dict[Shim, ExitStack] = {}
_lasting, _installed = ExitStack(), 0  # what `install` has entered, and how many shims that is


def active() -> list[str]:
    """The names of the shims that are on."""
    return [shim.name for shim in _on]


def _switch_on(shim: Shim) -> None:
    _on[shim] = entered(shim)


def _switch_off(shim: Shim) -> None:
    _on.pop(shim).close()


@contextmanager
def applied(*references: str | Shim) -> Iterator[list[str]]:
    """Turn on these shims, and those that they need, for a block. Blocks may nest.

    Whatever `torch.compile` holds is dropped on the way in and out, since it was compiled for the other side.
    """
    added = [shim for shim in resolve(*references, among=list(_on)) if shim not in _on]
    with ExitStack() as stack:
        if added:
            from conformance.shims.mechanism.patching import separate_caches

            stack.enter_context(separate_caches("".join(map(_fingerprint, added))))
        for shim in added:
            _switch_on(shim)
            stack.callback(_switch_off, shim)
        yield active()


def install(*references: str | Shim) -> list[str]:
    """Turn on these shims, and those that they need, for the rest of the process. Returns `active()`."""
    global _installed
    if len(_on) > _installed:
        raise UsageError("Shims cannot be installed inside a block of `applied`, whose end would undo them.")
    names = _lasting.enter_context(applied(*references))
    _installed = len(_on)
    atexit.register(_lasting.close)  # while torch can still import
    return names


@contextmanager
def suspended() -> Iterator[None]:
    """Stock PyTorch for a block that compiles nothing, such as the oracle. Compiled code is kept."""
    with ExitStack() as stack:
        for shim in reversed(list(_on)):
            _switch_off(shim)
            stack.callback(_switch_on, shim)
        yield


@cache
def _fingerprint(shim: Shim) -> str:
    """Changes when the code of a shim does. Ours share their kernels, so those count too."""
    files = sorted(Path(__file__).parent.parent.glob("kernels/*.py"))
    with suppress(TypeError):
        own = Path(inspect.getfile(inspect.unwrap(shim.patch)))
        files += sorted(own.parent.glob("*.py")) if own.name == "__init__.py" else [own]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files if file.is_file())).hexdigest()
    return f"+{shim.name}.{digest[:12]}"
