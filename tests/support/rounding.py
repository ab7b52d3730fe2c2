"""Honest kernels that round the operands of their products, as a matrix unit does, and declare so."""

import torch
from torch.overrides import TorchFunctionMode

from tests.support.honest import Kernel, Runtime


class _Rounds(torch.autograd.Function):
    """A product whose operands are rounded, in the backward pass too."""

    @staticmethod
    def forward(context, left, right, dtype):
        context.dtype = dtype
        left, right = (operand.to(dtype).to(operand.dtype) for operand in (left, right))
        context.save_for_backward(left, right)
        return left @ right

    @staticmethod
    def backward(context, gradient):
        left, right = context.saved_tensors
        # Each product has a scale of its own, without which float16 would lose a scaled loss.
        scale = 2 ** gradient.abs().max().clamp(min=1e-30).log2().ceil()
        gradient = (gradient / scale).to(context.dtype).to(gradient.dtype) * scale
        return gradient @ right.T, left.reshape(-1, len(right)).T @ gradient.reshape(-1, right.shape[1]), None


class _Rounding(TorchFunctionMode):
    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("matmul", "__matmul__"):
            return _Rounds.apply(*args, self.dtype)
        return function(*args, **kwargs or {})


def _target(dtype):
    class Rounding(Kernel):
        def step(self, *arguments):
            with _Rounding(dtype):
                return super().step(*arguments)

    return Runtime(f"rounds-to-{dtype}", Rounding).declare(precision=dtype)


bf16, f16 = _target(torch.bfloat16), _target(torch.float16)
