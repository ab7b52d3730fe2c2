"""The models of the usages, and what is done with them. Each action returns what is compared with eager's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

#: Of the example. An axis that is taken for another then raises no error.
SIZE = 3


class Dense(nn.Module):
    def __init__(self, kind: Callable[..., nn.RNNBase] = nn.GRU, **options: Any) -> None:
        super().__init__()
        self.rnn = kind(SIZE, 4, batch_first=True, **options)

    def forward(self, x: Tensor) -> Any:
        return self.rnn(x)[0]


class Packed(Dense):
    def forward(self, x: Tensor) -> Any:
        packed = pack_padded_sequence(x, torch.tensor([2, SIZE, 1]), batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.rnn(packed)[0], batch_first=True)[0]


class Looped(nn.Module):
    """A recurrence written by hand. With a `decay`, it keeps a Python number, and cannot be rolled."""

    def __init__(self, decay: float = 1.0) -> None:
        super().__init__()
        self.layer, self.norm, self.decay = nn.Linear(SIZE, SIZE), nn.LayerNorm(SIZE, 0.5), decay

    def forward(self, x: Tensor) -> Any:
        h, scale, outputs = torch.zeros_like(x[:, 0]), 1.0, []
        for t in range(x.shape[1]):
            h = self.norm(self.layer(h) + x[:, t] * scale).tanh() + 0.5 * h
            scale *= self.decay
            outputs.append(h)
        return torch.stack(outputs, 1)


class AlsoDetached(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Any:
        output = self.inner(x)
        return output, output.detach()


def spectral() -> nn.Module:
    model = Dense()
    for name in ("weight_ih_l0", "weight_hh_l0"):
        nn.utils.parametrizations.spectral_norm(model.rnn, name)
    return model


def call(model: Any, x: Tensor) -> Any:
    return model(x)


def other_lengths(model: Any, x: Tensor) -> Any:
    return [model(torch.cat([x, -x], 1)[:, :length].contiguous()) for length in (SIZE, SIZE + 2, SIZE + 1)]


def _gradients(loss: Tensor, model: Any) -> Any:
    return torch.autograd.grad(loss, [weight for _, weight in sorted(model.named_parameters())])


def gradients(model: Any, x: Tensor) -> Any:
    return _gradients(model(x).square().sum(), model)


def gradient_penalty(model: Any, x: Tensor) -> Any:
    loss = model(x.requires_grad_()).square().sum()
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    return _gradients(loss + slope.square().sum(), model)


@torch.no_grad()
def tangent(model: Any, x: Tensor) -> Any:
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, -x)
        return forward_ad.unpack_dual(model(dual).sum() + dual.sum()).tangent


def vectorized_jacobian(model: Any, x: Tensor) -> Any:
    return torch.autograd.functional.jacobian(model, x, vectorize=True)


def training(model: Any, x: Tensor) -> Any:
    for _ in range(3):
        steps = gradients(model, x)
        with torch.no_grad():
            for (_, weight), step in zip(sorted(model.named_parameters()), steps, strict=True):
                weight.sub_(step)
    return list(model.state_dict().values())
