"""Faults that only some magnitudes, sizes or lengths bring out."""

from dataclasses import replace

import torch

from tests.support.honest import Kernel
from tests.support.mutants.registry import mutant, structural


@mutant("magnitudes", "rnn/options/saturating-*")
class tanh_saturates_early(Kernel):
    """tanh is exactly 1 beyond 4.97, which is off by 1e-4"""

    def tanh(self, x):
        return torch.where(x.abs() > 4.97, x.sign(), x.tanh())


@mutant("magnitudes", "rnn/options/saturating-*")
class tanh_overflows(Kernel):
    """tanh is computed from exp, which overflows"""

    def tanh(self, x):
        return torch.where((2 * x).exp().isinf(), torch.nan, x.tanh())


@mutant("magnitudes", "rnn/options/saturating-*")
class relu6(Kernel):
    """relu is capped at 6"""

    def relu(self, x):
        return x.clamp(0, 6)


@mutant("magnitudes", "rnn/options/large-state-*")
class clips_the_cell(Kernel):
    """the cell is clipped at 50"""

    def lstm(self, gates, c):
        h, c = super().lstm(gates, c)
        return h, c.clamp(-50, 50)


@mutant("magnitudes", "rnn/options/large-weights-*")
class clips_weights(Kernel):
    """weights are stored in a range of -8 to 8"""

    def step(self, x, state, weights):
        return super().step(x, state, replace(weights, ih=weights.ih.clamp(-8, 8)))


@mutant("magnitudes", "rnn/options/zeros-*")
class masks_zero_steps(Kernel):
    """a step of zeros is skipped as padding"""

    def step(self, x, state, weights):
        active = x.ne(0).any(-1, keepdim=True)
        return tuple(torch.where(active, *pair) for pair in zip(super().step(x, state, weights), state, strict=True))


@mutant("magnitudes", "rnn/options/nan-*")
class swallows_nan(Kernel):
    """NaN is replaced by zero"""

    def step(self, x, state, weights):
        return super().step(x.nan_to_num(), state, weights)


@mutant("magnitudes", "rnn/options/nan-isolated-*")
class nan_spreads(Kernel):
    """a NaN reaches the neighbouring sequence"""

    def step(self, x, state, weights):
        return super().step(x + 0 * x.roll(1, 0), state, weights)


@mutant("sizes", "rnn/options/size-hidden*")
class loses_the_tail_of_a_vector(Kernel):
    """past 16, hidden units after the last whole vector of 16 are not updated"""

    def step(self, x, state, weights):
        h, *rest = super().step(x, state, weights)
        whole = h.shape[-1] // 16 * 16 or h.shape[-1]
        return (torch.cat([h[..., :whole], state[0][..., whole:]], -1), *rest)


@mutant("sizes", "rnn/options/size-hidden*")
class fast_path_for_whole_vectors(Kernel):
    """the path for hidden sizes that divide by 32 drops a bias"""

    def step(self, x, state, weights):
        return super().step(x, state, weights if state[-1].shape[-1] % 32 else replace(weights, bias_hh=None))


@mutant("sizes", "rnn/options/size-crowd-*")
class batch_index_wraps(Kernel):
    """the batch index wraps at 1024"""

    def direction(self, x, *rest):
        return super().direction(x[:, torch.arange(x.shape[1]) % 1024], *rest)


@mutant("sizes", "rnn/options/size-square-*")
class guesses_layout_from_shape(Kernel):
    """a square input weight is taken as transposed"""

    def step(self, x, state, weights):
        square = weights.ih.shape[0] == weights.ih.shape[1] == len(x)
        return super().step(x, state, replace(weights, ih=weights.ih.T) if square else weights)


@structural("sizes", "rnn/options/size-batch1-*")
class squeezes_a_batch_of_one(Kernel):
    """a batch of 1 is squeezed away"""

    def stack(self, x, *rest):
        output, state = super().stack(x, *rest)
        return output, tuple(part.squeeze(1) for part in state)


@mutant("lengths", "rnn/options/long-*")
class resets_after_256_steps(Kernel):
    """the state is lost between blocks of 256 steps"""

    def direction(self, x, state, *rest):
        blocks = [super(type(self), self).direction(block, state, *rest) for block in x.split(256)]
        return torch.cat([output for output, _ in blocks]), blocks[-1][1]


@structural("lengths", "rnn/packed/*")
class runs_into_the_padding(Kernel):
    """packed sequences all run to the longest length"""

    def direction(self, x, state, weights, reverse, lengths):
        return super().direction(x, state, weights, reverse, None)


@mutant("lengths", "rnn/properties/batch-order-*")
class sorts_the_batch(Kernel):
    """a batch of more than five comes back sorted by its first input"""

    def stack(self, x, state, *rest):
        output, final = super().stack(x, state, *rest)
        return output[:, x[0, :, 0].argsort()] if x.shape[1] > 5 else output, final
