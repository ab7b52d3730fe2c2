"""Telling who is tracing, and under which autocast."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._guards import CompileContext, active_fake_mode
from torch.fx.experimental.proxy_tensor import get_proxy_mode


def graph_leaves_the_process() -> bool:
    """Whether the graph being recorded may be saved, and so must hold PyTorch's own operators alone.

    That is every graph but those of `torch.compile`, which alone traces under the id of a Dynamo frame.
    """
    recording = get_proxy_mode() is not None and active_fake_mode() is not None
    return recording and CompileContext.current_compile_id() is None


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    """The dtype in which autocast would run a product of this tensor, if it is on."""
    device = tensor.device.type
    if tensor.dtype != torch.float64 and torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return None


def result_dtypes(kind: str, x: Tensor, state: Sequence[Tensor], projected: bool) -> list[torch.dtype]:
    """Eager's, for output and states. Under autocast a product is low, and a sum with the old state is not."""
    low = autocast_dtype(x)
    if low is None:
        return [x.dtype] * (1 + len(state))
    if x.device.type != "cpu" or (kind != "gru" and not projected):
        return [low] * (1 + len(state))
    carried = torch.promote_types(low, state[-1].dtype)
    return [low, low, carried] if projected else [carried, carried]
