"""Private torch API for the routes and the runner. It detects features, and never reads a version."""

import functools
import os
import platform
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx import GraphModule

scan = getattr(torch._higher_order_ops, "scan", None)
while_loop = torch._higher_order_ops.while_loop
tree_map = torch.utils._pytree.tree_map


def allow_rnn() -> AbstractContextManager[Any]:
    """Opt in to Dynamo's capture of RNN modules."""
    from torch._dynamo import config

    return config.patch({"allow_rnn": True} if hasattr(config, "allow_rnn") else {})


def packing_kernels(pack: Callable[..., Any], pad: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Have the functions of `torch.nn.utils.rnn` call these in place of ATen's, however they were imported."""
    kernels = SimpleNamespace(_pack_padded_sequence=pack, _pad_packed_sequence=pad)
    return mock.patch.object(torch.nn.utils.rnn, "_VF", kernels)


def mark_dynamic(tensor: Tensor, axis: int) -> None:
    torch._dynamo.mark_dynamic(tensor, axis)


def read_dim(dim: Any) -> dict[str, Any]:
    """What a `torch.export.Dim` says: a hint or a root's name, the bounds, and how it is derived from that root."""
    root = getattr(dim, "root", dim)
    bounds = {"low": getattr(root, "min", None), "high": getattr(root, "max", None)}
    facts: dict[str, Any] = {name: bound for name, bound in bounds.items() if isinstance(bound, int) and bound}
    if hint := getattr(getattr(dim, "type", dim), "name", None):
        return {**facts, "hint": hint}
    if root is not dim:
        facts.update(scale=dim.fn(1) - dim.fn(0), offset=dim.fn(0))
    return {**facts, "root": root.__name__}


def resolve_backend(backend: str | Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """The function that `torch.compile(backend=backend, options=options)` would call with each graph."""
    from torch._dynamo import lookup_backend

    function = lookup_backend(backend)
    if not options:
        return function
    return functools.partial(function, **{"config_patches" if backend == "inductor" else "options": options})


def missing_cpp_compiler() -> str | None:
    compiler = os.environ.get("CXX") or {"Darwin": "clang++", "Windows": "cl"}.get(platform.system(), "g++")
    if shutil.which(compiler):
        return None
    return f"it needs a C++ compiler, and '{compiler}' was not found. Install one, or set CXX"


def aoti_compile(program: Any, path: Path) -> None:
    from torch import _inductor
    from torch._inductor import config

    # The wrapper only calls the kernels. Optimising it takes seconds a case and changes no result.
    quick = hasattr(config.aot_inductor, "compile_wrapper_opt_level")
    options = {"aot_inductor.compile_wrapper_opt_level": "O0"} if quick else {}
    _inductor.aoti_compile_and_package(program, package_path=str(path), inductor_configs=options)


def aoti_load(path: Path) -> Callable[..., Any]:
    from torch import _inductor

    return _inductor.aoti_load_package(str(path))


def dequantized_weights(params: Sequence[Any]) -> list[torch.Tensor | None]:
    """The two weights and two biases of each pass of a dynamically quantized RNN, in float32."""
    found: list[torch.Tensor | None] = []
    for each in params:
        (w_ih, b_ih), (w_hh, b_hh) = (linear.__getstate__()[0][:2] for linear in each.__getstate__()[0][4])
        found += [w_ih.dequantize(), w_hh.dequantize(), b_ih, b_hh]
    return found


def import_onnx_exporter() -> None:
    """With the part of onnxscript that this torch asks for, which an older onnxscript lacks."""
    from torch.onnx._internal import _lazy_import

    _ = _lazy_import.onnxscript_apis.get_torchlib_ops


@contextmanager
def remembering_onnx_functions() -> Iterator[None]:
    """Keep onnxscript's operator library, which every export otherwise parses again from its source."""
    try:
        from torch.onnx._internal._lazy_import import onnxscript_apis
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        original, build = onnxscript_apis.get_torchlib_ops, ONNXRegistry.from_torchlib.__func__  # type: ignore[attr-defined]
    except (ImportError, AttributeError):
        yield
        return
    if hasattr(original, "cache_info"):
        yield
        return
    onnxscript_apis.get_torchlib_ops = functools.cache(original)
    calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = []

    def noting(cls: type, *args: Any, **kwargs: Any) -> Any:
        calls.append((args, kwargs))
        return build(cls, *args, **kwargs)

    with mock.patch.object(ONNXRegistry, "from_torchlib", classmethod(noting)):
        yield
    # An export may add to its registry, so each spare is handed out once: once in every forked child.
    spares = {repr(call): build(ONNXRegistry, *call[0], **call[1]) for call in calls}

    def from_spares(cls: type, *args: Any, **kwargs: Any) -> Any:
        return spares.pop(repr((args, kwargs)), None) or build(cls, *args, **kwargs)

    ONNXRegistry.from_torchlib = classmethod(from_spares)  # type: ignore[method-assign, assignment]


@functools.cache
def prepare_for_forks() -> None:
    """Do once what a training graph imports, and what a decomposition looks up again for each operator namespace."""
    with suppress(ImportError):
        import torch._inductor.pattern_matcher
    with suppress(ImportError, AttributeError):
        from torch._export import utils

        look_up, list_operators = utils._materialize_cpp_cia_ops, torch._C._dispatch_get_registrations_for_dispatch_key
        seen: list[str] = []

        def look_up_if_changed() -> None:
            if (operators := list_operators("CompositeImplicitAutograd")) != seen:
                look_up()
                seen[:] = operators

        look_up_if_changed()
        utils._materialize_cpp_cia_ops = look_up_if_changed


@contextmanager
def without_accelerators() -> Iterator[None]:
    """Dynamo initialises every GPU that is available, even for a model on the CPU, and no fork can use it after that.

    Hiding the GPU from its driver would hide it from a vendor's runtime in the fork too.
    """
    with ExitStack() as stack:
        for module in (torch.cuda, torch.xpu):
            stack.enter_context(mock.patch.object(module, "is_available", lambda: False))
        yield


def forks_can_use_accelerators() -> bool:
    """Merely counting the GPUs can spoil them for a fork, which only a fork can tell."""
    if torch.cuda.is_initialized() or torch.xpu.is_initialized():
        return False
    if not (torch.backends.cuda.is_built() or torch.xpu._is_compiled()):
        return True
    if not (pid := os.fork()):
        os._exit(torch.cuda._is_in_bad_fork() or torch.xpu._is_in_bad_fork())
    return os.waitpid(pid, 0)[1] == 0


def load_device_plug_ins() -> None:
    """What importing torch does, unless it is told not to."""
    torch._import_device_backends()


def forbid_tf32() -> None:
    """cuDNN's RNNs and convolutions round float32 to TF32 by default, which is some 2,000 eps."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def cpu_features() -> list[str]:
    """The CPU's vector width, and the half-precision types for which oneDNN has kernels and may use them.

    With AVX-512 but without its bfloat16 instructions, those kernels emulate them, and have faults of their own.
    """
    features = [torch.backends.cpu.get_cpu_capability().lower()]
    for name in ("bf16", "fp16"):
        with suppress(AttributeError, RuntimeError):
            if getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")():
                features.append(name)
    with suppress(AttributeError):
        if {"avx512", "bf16"} <= set(features) and not torch.cpu._is_avx512_bf16_supported():
            features.append("bf16-emulated")
    return features


def cpu_profile() -> torch.profiler.profile:
    """A profiler of PyTorch's operators, on every thread where this torch can do that."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    try:
        everywhere = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
    except TypeError:
        return torch.profiler.profile(activities=activities)
    return torch.profiler.profile(activities=activities, experimental_config=everywhere)


@contextmanager
def traced_steps() -> Iterator[Counter[str]]:
    """Counts the bytecode instructions that Dynamo steps through, by the name of their function."""
    from torch._dynamo.symbolic_convert import InstructionTranslatorBase

    steps: Counter[str] = Counter()
    step = InstructionTranslatorBase.step

    def counting(translator: Any) -> Any:
        steps[translator.f_code.co_name] += 1
        return step(translator)

    with mock.patch.object(InstructionTranslatorBase, "step", counting):
        yield steps


def lowered(graph: GraphModule, inputs: Sequence[Any], backend: object) -> GraphModule:
    """A Dynamo graph as AOTAutograd hands it to this back end, with the RNN decomposed.

    The shims give their own operators to Inductor and `aot_eager` alone, so `aot_eager` stands in for no other.
    """
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.backends.debugging import aot_eager

    found: list[GraphModule] = []

    def keep(module: GraphModule, example_inputs: Any) -> GraphModule:
        found.append(module)
        return module

    if backend in ("inductor", "aot_eager"):
        aot_eager(graph, list(inputs), fw_compiler=keep)
    else:
        aot_autograd(fw_compiler=keep)(graph, list(inputs))
    return found[0]
