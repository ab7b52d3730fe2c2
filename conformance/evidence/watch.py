"""Noting the sessions of ONNX Runtime that lack the provider they asked for, whoever makes them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest import mock

from .deferred import Check, forget_all
from .sessions import CPU, fell_back, never_got

_FALLEN_BACK_TO = (CPU, "CUDAExecutionProvider")  # the second from TensorRT


@contextmanager
def watching_sessions() -> Iterator[Check]:
    """Goes around one case. It gives a function that says why a session so far was a fallback, if any was.

    It misses a provider that is present and declines the RNN, and a plug-in of the `SessionOptions` that fails while
    the session is made. `ExecutionProvider` sees both.
    """
    reasons: list[str | None] = []
    with ExitStack() as stack:
        stack.callback(forget_all)

        def watch(onnxruntime: ModuleType) -> None:
            if hasattr(onnxruntime, "InferenceSession"):
                stack.enter_context(_watched(onnxruntime.InferenceSession, reasons.append))

        if imported := sys.modules.get("onnxruntime"):
            watch(imported)
        else:
            stack.enter_context(_AfterImport("onnxruntime", watch))
        yield lambda: next(filter(None, reasons), None)


@contextmanager
def _watched(session_class: Any, note: Callable[[str | None], None]) -> Iterator[None]:
    """The class itself is changed, since an adapter may hold it under a name of its own."""
    create, set_providers = session_class.__init__, session_class.set_providers

    def note_first(session: Any, providers: Any) -> None:
        for first in list(providers or ())[:1]:
            note(never_got(session, first if isinstance(first, str) else first[0]))

    @wraps(create)
    def created(
        self: Any, path_or_bytes: Any, sess_options: Any = None, providers: Any = None, *more: Any, **named: Any
    ) -> None:
        create(self, path_or_bytes, sess_options, providers, *more, **named)
        note_first(self, providers)

    @wraps(set_providers)
    def changed(self: Any, providers: Any = None, provider_options: Any = None) -> None:
        """A session calls this itself when its provider fails in a run."""
        before = self.get_providers()
        set_providers(self, providers, provider_options)
        note_first(self, providers)
        if before and self.get_providers()[0] in _FALLEN_BACK_TO:
            note(fell_back(self, before[0]))

    with mock.patch.multiple(session_class, __init__=created, set_providers=changed):
        yield


class _AfterImport:
    """While it is entered, calls `then` with one module as soon as anybody has imported it."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self.name, self.then = name, then

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        later = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, hook: _AfterImport) -> None:
        self._loader, self._hook = loader, hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if self._hook in sys.meta_path:
            self._hook.then(module)
