"""What a run is measured on."""

import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import torch

from conformance.harness import compat
from conformance.harness.results.report import Environment

_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def describe_environment(
    device: str, more_packages: Iterable[str] = (), options: dict[str, str] | None = None
) -> Environment:
    packages = {"torch": str(torch.__version__)}
    for name in (*_PACKAGES, *more_packages):
        with suppress(PackageNotFoundError):
            packages[name] = version(name)
    return Environment(
        python=platform.python_version(),
        platform=f"{platform.system()}-{platform.machine()}".lower(),
        packages=packages,
        torch_commit=torch.version.git_version or "unknown",
        torch_build="rocm" if torch.version.hip else "cuda" if torch.version.cuda else "cpu",
        cpu_features=compat.cpu_features(),
        device=device,
        options=options or {},
    )
