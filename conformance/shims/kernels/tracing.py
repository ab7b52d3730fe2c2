"""Telling who is tracing, and under which autocast."""

import traceback
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch._guards import CompileContext, TracingContext, active_fake_mode
from torch._subclasses.fake_tensor import is_fake, maybe_get_fake_mode
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

#: The libraries whose dtypes the graph being traced is to have, where their switches do not say.
dtypes_of: ContextVar[frozenset[str]] = ContextVar("dtypes_of")
_INDUCTOR, _FOREIGN = "torch._inductor.compile_fx", "foreign"
_OWN_BACK_ENDS = (_INDUCTOR, "torch._dynamo.backends.debugging", "torch._dynamo.backends.cudagraphs")


def is_traced(tensor: Tensor) -> bool:
    """Whether a compiler or an exporter is at work. A dispatch mode, say a FLOP counter, runs decompositions too."""
    if not is_fake(tensor):
        return False
    symbolic = any(isinstance(size, torch.SymInt) for size in tensor.shape)
    return symbolic or get_proxy_mode() is not None or TracingContext.try_get() is not None


def _in_dual_level() -> bool:
    """A compiled graph enters one without telling `forward_ad`. But levels do not nest."""
    try:
        level = torch._C._enter_dual_level()
    except RuntimeError:
        return True
    torch._C._exit_dual_level(level=level)
    return False


def suits_our_operators(x: Tensor, *others: Tensor) -> bool:
    """They have one backward derivative of real numbers, and no rule for any other transform or tensor subclass."""
    transformed = (
        torch._C._functorch.peek_interpreter_stack() is not None
        or _in_dual_level()
        or getattr(torch._dynamo.config, "trace_autograd_ops", False)  # the graph may hold a second derivative
    )
    plain = all(tensor.is_floating_point() and not is_traceable_wrapper_subclass(tensor) for tensor in (x, *others))
    return is_traced(x) and plain and not transformed


def needs_gradient(tensors: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def check_sizes(x: Tensor, state: Sequence[Tensor]) -> None:
    torch._check(x.shape[0] != 0, lambda: "Expected sequence length to be larger than 0 in RNN")
    for part in state:
        torch._check(part.shape[0] == x.shape[1], lambda: "The hidden state's batch size is not the input's")


def in_torch_compile() -> bool:
    """It traces under the id of a Dynamo frame. So does a strict export, and any export in newer torches."""
    return CompileContext.current_compile_id() is not None and not torch.compiler.is_exporting()


def graph_leaves_the_process() -> bool:
    """Whether the graph being recorded may be saved, and so must hold PyTorch's own operators alone."""
    return get_proxy_mode() is not None and active_fake_mode() is not None and not in_torch_compile()


def is_exported(tensor: Tensor) -> bool:
    """Whether `torch.export` made it, for a program. Not so in the trial run that Dynamo gives a branch of `cond`."""
    mode = maybe_get_fake_mode(tensor)
    own = mode is not None and mode.fake_tensor_converter.export
    return own and torch.compiler.is_exporting() and not torch.onnx.is_in_onnx_export()


def as_no_view(view: Tensor) -> Tensor:
    """For `torch.compile`, a result with the same strides and memory of its own."""
    return view.clone() if in_torch_compile() else view


def _back_end() -> str | None:
    """The module of PyTorch's own `torch.compile` back end that is tracing, or `_FOREIGN`, or None outside any.

    A back end can be wrapped in any function, so only the calls under way tell which one it is.
    """
    for frame, _ in traceback.walk_stack(None):
        if (module := frame.f_globals.get("__name__")) in _OWN_BACK_ENDS:
            return module
        if frame.f_code.co_name == "call_user_compiler":
            return _FOREIGN
    return None


def in_foreign_back_end() -> bool:
    """Whether a `torch.compile` back end other than PyTorch's own is tracing, which may know ATen's operators alone."""
    return _back_end() == _FOREIGN


def in_inductor() -> bool:
    return _back_end() == _INDUCTOR


def in_foreign_graph() -> bool:
    """Whether such a back end's graph is being recorded. Its first pass only finds the results' sizes."""
    return get_proxy_mode() is not None and in_foreign_back_end()


def needs_pytorch_alone() -> bool:
    """Whether the graph being recorded may hold none of our operators."""
    return graph_leaves_the_process() or in_foreign_graph()


def may_be_fixed(size: Any) -> bool:
    """Whether a size is fixed, or dynamic only as long as it can be: by `Dim.AUTO`, or by `torch.compile`'s choice."""
    if not isinstance(size, torch.SymInt):
        return True
    optional: set[Any] = set()
    required: set[Any] = set()
    for tracked in size.node.shape_env.tracked_fakes or ():
        constraints = getattr(tracked.symbolic_context, "constraint_sizes", None) or ()
        for each, constraint in zip(getattr(tracked.fake, "shape", ()), constraints, strict=False):
            if isinstance(each, torch.SymInt):
                (optional if constraint is None or constraint.warn_only else required).update(
                    each.node.expr.free_symbols
                )
    return size.node.expr.free_symbols <= optional - required


def onednn_is_on() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def libraries_on() -> frozenset[str]:
    """Those with RNN kernels of their own that eager PyTorch would use. On ROCm, cuDNN's switch is MIOpen's."""
    switches = {"onednn": onednn_is_on(), "cudnn": torch.backends.cudnn.is_available() and torch.backends.cudnn.enabled}
    return frozenset(name for name, on in switches.items() if on)


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """The dtype in which autocast would run a product of this tensor, if it is on."""
    device = tensor.device.type
    if tensor.dtype != torch.float64 and torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return None


def result_dtypes(
    kind: str, x: Tensor, state: Sequence[Tensor], projected: bool, packed: bool = False
) -> list[torch.dtype]:
    """Eager's, for output and states. Under autocast a product is low, and a sum with the old state is not."""
    low = autocast_dtype(x)
    if low is None:
        return [x.dtype] * (1 + len(state))
    libraries = dtypes_of.get(libraries_on())
    if x.device.type == "cuda" and "cudnn" in libraries and x.dtype in (torch.float32, torch.float16):
        return [torch.float16] * (1 + len(state))  # cuDNN's RNNs do not ask which dtype autocast has
    onednn = kind == "lstm" and not (projected or packed) and "onednn" in libraries
    if x.device.type != "cpu" or onednn or kind not in ("gru", "lstm"):
        return [low] * (1 + len(state))
    carried = torch.promote_types(low, state[-1].dtype)
    return [low, low, carried] if projected else [carried] * (1 + len(state))
