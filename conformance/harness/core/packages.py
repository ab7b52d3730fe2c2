"""What is installed here."""

import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distributions, version
from importlib.util import find_spec
from typing import Any

ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def this_machine() -> dict[str, Any]:
    return {"python": platform.python_version(), "platform": f"{platform.system()}-{platform.machine()}".lower()}


def versions_of(names: Iterable[str]) -> dict[str, str]:
    found = {}
    for name in names:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def missing_packages(extra: str | None, *names: str) -> str | None:
    missing = [name for name in names if not _installed(name)]
    advice = f". Install this package with its '{extra}' extra" if extra else ""
    return f"it needs {', '.join(missing)}{advice}" if missing else None


def _installed(name: str) -> bool:
    """By its distribution or by its module, since onnxruntime-gpu, say, stands in for onnxruntime."""
    return any(distributions(name=name)) or (name.isidentifier() and find_spec(name) is not None)
