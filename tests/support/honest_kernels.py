"""Honest targets that differ as real kernels do: in activations, order of summation, rounding and precision."""

from dataclasses import replace

import torch

from conformance.harness.cases.equations import Recurrence, Weights
from tests.support.honest import Kernel, Runtime


class Approximating(Kernel):
    """Activations from exp and a rational function, good to a few ulp. `abs` would have no slope at zero."""

    def sigmoid(self, x):
        negative = x < 0
        decay = torch.where(negative, x, -x).exp()
        return torch.where(negative, decay, 1.0) / (1 + decay)

    def tanh(self, x):
        near = x.clamp(-0.5, 0.5)
        s = near * near
        pade = near * (((s + 378) * s + 17325) * s + 135135) / (((28 * s + 3150) * s + 62370) * s + 135135)
        return torch.where(x.abs() < 0.5, pade, 2 * self.sigmoid(2 * x) - 1)


class Products(Recurrence):
    """The equations with every matrix product left to `product`. It goes after `Kernel`, which widens half types."""

    def product(self, x, weight, bias=None):
        return x @ weight.T if bias is None else x @ weight.T + bias

    def step(self, x, state, weights):
        return self.advance(self.product(x, weights.ih, weights.bias_ih), state, weights)

    def advance(self, from_input, state, weights):
        from_hidden = self.product(state[0], weights.hh, weights.bias_hh)
        if self.kind == "gru":
            return self.gru(from_input, from_hidden, state[0])
        if self.kind == "lstm":
            h, c = self.lstm(from_input + from_hidden, state[1])
            return (h if weights.hr is None else self.product(h, weights.hr), c)
        return ((self.tanh if self.kind == "tanh" else self.relu)(from_input + from_hidden),)


class Reordering(Kernel, Products):
    """Input products are hoisted over the sequence, biases are fused, and blocks of 16 columns are summed backwards."""

    def product(self, x, weight, bias=None):
        total = bias
        for columns, block in reversed(list(zip(x.split(16, -1), weight.split(16, -1), strict=True))):
            total = super().product(columns, block, total)
        return total

    def fused(self, weights):
        """The reset gate scales the last third of a GRU's recurrent bias, which so stays apart."""
        if weights.bias_hh is None:
            return weights
        if self.kind != "gru":
            return replace(weights, bias_ih=weights.bias_ih + weights.bias_hh, bias_hh=None)
        gates = torch.arange(len(weights.hh), device=weights.hh.device) < 2 * weights.hh.shape[1]
        moved = torch.where(gates, weights.bias_hh, 0.0)
        return replace(weights, bias_ih=weights.bias_ih + moved, bias_hh=weights.bias_hh - moved)

    def direction(self, x, state, weights, reverse, lengths):
        wide = torch.promote_types(x.dtype, torch.float32)
        weights = self.fused(Weights(*(each if each is None else each.to(wide) for each in vars(weights).values())))
        hoisted = self.product(x.to(wide), weights.ih, weights.bias_ih).to(wide)
        state = tuple(part.to(x.dtype) for part in state)
        return super().direction(hoisted, state, replace(weights, ih=None), reverse, lengths)

    def step(self, x, state, weights):
        if weights.ih is not None:  # a cell, which has no sequence to hoist over
            return super().step(x, state, weights)
        stepped = self.advance(x, tuple(part.to(x.dtype) for part in state), weights)
        return tuple(part.to(state[0].dtype) for part in stepped)


class Unfused(Kernel, Products):
    """Every intermediate is rounded to the model's dtype. Only products accumulate in float32."""

    def step(self, x, state, weights):
        self.dtype = x.dtype
        return super().step(x, state, weights)

    def product(self, x, weight, bias=None):
        return super().product(x.to(weight.dtype), weight, bias).to(self.dtype)

    def advance(self, from_input, state, weights):
        return super().advance(from_input, tuple(part.to(self.dtype) for part in state), weights)


class Float16Product(torch.autograd.Function):
    """`start + x @ weight.T` by fused multiply-adds into one float16 total. Its derivatives are such products too."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x, weight, start):
        total = start.half()
        for column, row in zip(x.unsqueeze(-1).unbind(-2), weight.unbind(-1), strict=True):
            total = torch.addcmul(total.to(x.dtype), column, row).half()
        return total.to(x.dtype)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        gradients, rows = torch.atleast_2d(gradient), torch.atleast_2d(x)
        return float16_product(gradient, weight.T), float16_product(gradients.T, rows.T), gradient

    @staticmethod
    def jvp(ctx, d_x, d_weight, d_start):
        x, weight = ctx.saved_tensors
        return float16_product(d_x, weight, float16_product(x, d_weight, d_start))


def float16_product(x, weight, bias=None):
    zeros = x.new_zeros(*x.shape[:-1], len(weight))
    return Float16Product.apply(x, weight, zeros if bias is None else zeros + bias)


class Float16Sums(Unfused):
    """As XNNPACK's kernels for ARM: a float16 product starts from the bias, and is rounded after every term."""

    def product(self, x, weight, bias=None):
        if self.dtype != torch.float16:
            return super().product(x, weight, bias)
        return float16_product(x.to(weight.dtype), weight, bias).half()


class Bfloat16Operands(Kernel, Products):
    """A matrix unit's float32: the operands of each product are rounded, in the backward pass too."""

    fraction_bits = 7

    def rounded(self, x):
        """To nearest, by Veltkamp's splitting, with a slope of 1. Infinities stay as they are."""
        if x.dtype != torch.float32:
            return x
        plain = x.detach()
        scaled = plain * (2 ** (23 - self.fraction_bits) + 1)
        return x + (scaled - (scaled - plain) - plain).nan_to_num(0, 0, 0)

    def product(self, x, weight, bias=None):
        product = self.rounded(x) @ self.rounded(weight).T
        if product.requires_grad:
            product.register_hook(lambda gradient: gradient if gradient is None else self.rounded(gradient))
        return product if bias is None else product + bias


class Tf32Operands(Bfloat16Operands):
    fraction_bits = 10


class Int8Operands(Kernel, Products):
    """Each operand of a product has 255 levels, over the range of the whole tensor."""

    axes = (-2, -1)

    def rounded(self, x):
        step = torch.atleast_2d(x).abs().amax(self.axes, keepdim=True).clamp(min=1e-30) / 127 if x.numel() else 1
        return ((x / step).round() * step).reshape(x.shape)

    def product(self, x, weight, bias=None):
        return super().product(self.rounded(x), self.rounded(weight), bias)


class Int8Rows(Int8Operands):
    """The same, with a range for each sequence and each unit."""

    axes = (-1,)


def declaring(precision, target):
    target.precision = precision
    return target


approximating = Runtime("approximating", Approximating)
reordering = Runtime("reordering", Reordering)
unfused = Runtime("unfused", Unfused)
float16_sums = Runtime("float16_sums", Float16Sums).declare(accumulator="f16")
bfloat16_operands = declaring("bf16", Runtime("bfloat16_operands", Bfloat16Operands))
tf32_operands = declaring("f16", Runtime("tf32_operands", Tf32Operands))
int8_operands = declaring("int8", Runtime("int8_operands", Int8Operands))
int8_rows = declaring("int8", Runtime("int8_rows", Int8Rows))

INT8_KERNELS = [f"{__name__}:{target.name}" for target in (int8_operands, int8_rows)]
HONEST_KERNELS = [
    f"{__name__}:{target.name}" for target in (approximating, reordering, unfused, bfloat16_operands, tf32_operands)
]
