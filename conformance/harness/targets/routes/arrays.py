"""Tensors to and from NumPy arrays. Memory is shared, so that a runtime which reuses a buffer is seen to."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from conformance.harness.core.values import Flat, leaves


def to_array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu().contiguous()
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy()
    import ml_dtypes

    return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)


def to_tensor(value: Any) -> Any:
    """A tensor for anything array-like. Anything else is left for the comparison to reject."""
    if isinstance(value, Tensor) or not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    if not array.flags.writeable or min(array.strides, default=0) < 0:
        array = array.copy()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def as_tensors(results: Any) -> Any:
    """Results with tensors in place of arrays. A plain sequence is taken as flat; any other keeps its nesting."""
    if not isinstance(results, tuple | list):
        return to_tensor(results)
    if any(isinstance(part, tuple | list) for part in results):
        return tuple(map(as_tensors, results))
    return flat_results(results)


def flat_results(results: Any) -> Flat:
    return Flat(map(to_tensor, leaves(results)))
