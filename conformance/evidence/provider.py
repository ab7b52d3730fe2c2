"""Evidence that one execution provider of ONNX Runtime ran the RNN."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

from .deferred import DeferredChecks
from .onnx_nodes import Executed, read_profile, rnn_arithmetic
from .sessions import CPU, Run, fell_back, never_got, one_thread, runner

# CUDA's provider rounds float32 operands to TF32 unless it is told not to, which no float32 limit allows.
_DEFAULTS = {"CUDAExecutionProvider": {"use_tf32": 0}}


class ExecutionProvider(DeferredChecks):
    """For `onnx_target(name, provider.load, evidence=provider.evidence)`.

    `options` are the provider's own. `configure` may change the `SessionOptions` of each session.
    """

    def __init__(
        self, name: str, options: Mapping[str, Any] | None = None, configure: Callable[[Any], object] | None = None
    ) -> None:
        super().__init__()
        self.name, self.options, self.configure = _checked(name), dict(options or {}), configure

    def load(self, path: str, /, provider: str | None = None, **options: Any) -> Run:
        """`provider` takes the place of this one's name, and `options` add to its options."""
        import onnx
        import onnxruntime

        name = self.name if provider is None else _checked(provider)
        texts = {
            key: value if isinstance(value, str) else json.dumps(value, default=str)
            for key, value in {**_DEFAULTS.get(name, {}), **self.options, **options}.items()
        }
        settings, folder = one_thread(), tempfile.TemporaryDirectory()
        if self.configure:
            self.configure(settings)
        settings.enable_profiling, settings.profile_file_prefix = True, os.path.join(folder.name, "profile")
        # A plug-in is added to the options by its devices, and a list of providers would replace it.
        added = hasattr(settings, "has_providers") and settings.has_providers()
        session = onnxruntime.InferenceSession(path, settings, providers=None if added else [(name, texts)])
        absent, call, ran = never_got(session, name), runner(session), False
        counts = rnn_arithmetic(onnx.load(path, load_external_data=False))

        def run(*arrays: Any) -> Any:
            nonlocal ran
            results = call(*arrays)
            ran = True
            return results

        def check() -> str | None:
            with folder:
                profile = session.end_profiling()
                lost = absent or fell_back(session, name)
                return lost if lost or not ran else _ran_elsewhere(read_profile(profile), name, counts)

        self._checks.append(check)
        return run


def _ran_elsewhere(nodes: list[Executed], name: str, counts: Callable[[Executed], bool]) -> str | None:
    if strays := [node for node in nodes if node.provider != name and counts(node)]:
        providers, operators = sorted({node.provider for node in strays}), sorted({node.op for node in strays})
        return f"{' and '.join(providers)} ran the RNN's {', '.join(operators)}, in place of {name}"
    if not any(node.provider == name for node in nodes):
        return f"ONNX Runtime's profile shows no node that {name} ran"
    return None


def _checked(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise TypeError(f"provider must be a name, such as {CPU}, not {name!r}")
    return name
