"""What an adapter gives for an ONNX runtime, whether its files are exported live or come from a corpus."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

Load = Callable[..., Callable[..., Any]]
EXPORTERS = ("dynamo", "legacy")


def check_runtime(load: object, exporter: object, opset: object) -> None:
    if not callable(load):
        raise TypeError(f"load must be a function, not {type(load).__name__}")
    if exporter not in EXPORTERS:
        raise ValueError(f"exporter must be 'dynamo' or 'legacy', not {exporter!r}")
    if opset is not None and (type(opset) is not int or opset < 1):
        raise ValueError(f"opset must be a positive whole number, not {opset!r}")


def controls_for(exporter: str) -> list[str]:
    return [f"{exporter}_in_runtime", f"{exporter}_in_reference"]


def load_with(
    load: Load, path: Path, options: Mapping[str, Any], example: Callable[[], Sequence[Any]]
) -> Callable[..., Any]:
    """A `load` that has a parameter `example_inputs` gets arrays to calibrate with."""
    asks = False
    with suppress(ValueError):  # a function in C may have no signature
        asks = "example_inputs" in inspect.signature(load).parameters
    run = load(str(path), **options, **({"example_inputs": list(example())} if asks else {}))
    if not callable(run):
        raise TypeError(f"load(path) must return a function of the inputs, but returned {type(run).__name__}")
    return run


def is_backend(found: object) -> bool:
    """Whether it has the interface of `onnx.backend`, as a class or a module."""
    return isinstance(found, type | ModuleType) and all(hasattr(found, name) for name in ("prepare", "supports_device"))


def as_adapter(backend: Any) -> tuple[str, Load]:
    """A name and a `load` for it."""

    def load(path: str, **options: Any) -> Callable[..., Any]:
        import onnx

        prepared = backend.prepare(onnx.load(path), **options)
        return lambda *arrays: list(prepared.run(list(arrays)))

    return backend.__name__, load
