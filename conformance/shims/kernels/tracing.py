"""Telling who is tracing, and under which autocast."""

from collections.abc import Sequence
from contextvars import ContextVar

import torch
from torch import Tensor
from torch._guards import CompileContext, TracingContext, active_fake_mode
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

#: Whether the graph being traced is to have the dtypes of oneDNN's LSTM, where the switch for oneDNN does not say.
dtypes_of_onednn: ContextVar[bool] = ContextVar("dtypes_of_onednn")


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


def check_sizes(x: Tensor, state: Sequence[Tensor]) -> None:
    torch._check(x.shape[0] != 0, lambda: "Expected sequence length to be larger than 0 in RNN")
    for part in state:
        torch._check(part.shape[0] == x.shape[1], lambda: "The hidden state's batch size is not the input's")


def graph_leaves_the_process() -> bool:
    """Whether the graph being recorded may be saved, and so must hold PyTorch's own operators alone.

    That is every graph but those of `torch.compile`, which alone traces under the id of a Dynamo frame.
    """
    recording = get_proxy_mode() is not None and active_fake_mode() is not None
    return recording and CompileContext.current_compile_id() is None


def onednn_is_on() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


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
    onednn = kind == "lstm" and not (projected or packed) and dtypes_of_onednn.get(onednn_is_on())
    if x.device.type != "cpu" or onednn or kind not in ("gru", "lstm"):
        return [low] * (1 + len(state))
    carried = torch.promote_types(low, state[-1].dtype)
    return [low, low, carried] if projected else [carried] * (1 + len(state))
