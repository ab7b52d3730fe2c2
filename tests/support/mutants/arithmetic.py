"""Faults in the equations, the states, the directions, the layers and the precision."""

from dataclasses import replace

import torch

from tests.support.honest import Kernel
from tests.support.mutants.registry import mutant, structural


def reorder(gates, order):
    return torch.cat([gates.chunk(len(order), -1)[index] for index in order], -1)


@structural("gate order")
class lstm_gates_in_onnx_order(Kernel):
    """LSTM gates are read as i, o, f, g"""

    def lstm(self, gates, c):
        return super().lstm(reorder(gates, [0, 2, 3, 1]), c)


@structural("gate order")
class gru_gates_swapped(Kernel):
    """GRU reset and update gates are swapped"""

    def gru(self, from_input, from_hidden, h):
        return super().gru(reorder(from_input, [1, 0, 2]), reorder(from_hidden, [1, 0, 2]), h)


@structural("equations")
class gru_reset_skips_bias(Kernel):
    """the reset gate does not scale the recurrent bias"""

    def step(self, x, state, weights):
        if self.kind == "gru" and weights.bias_ih is not None:
            weights = replace(weights, bias_ih=weights.bias_ih + weights.bias_hh, bias_hh=None)
        return super().step(x, state, weights)


@structural("equations")
class gru_update_inverted(Kernel):
    """the update gate keeps what it should replace"""

    def gru(self, from_input, from_hidden, h):
        sign = torch.tensor([1, -1, 1]).repeat_interleave(h.shape[-1])
        return super().gru(from_input * sign, from_hidden * sign, h)


@structural("equations")
class forget_bias(Kernel):
    """1 is added to the forget gate"""

    def lstm(self, gates, c):
        return super().lstm(gates + torch.tensor([0, 1, 0, 0]).repeat_interleave(c.shape[-1]), c)


@structural("equations")
class no_recurrent_bias(Kernel):
    """the recurrent bias is dropped"""

    def step(self, x, state, weights):
        return super().step(x, state, replace(weights, bias_hh=None))


@structural("equations")
class relu_is_tanh(Kernel):
    """relu is computed as tanh"""

    def relu(self, x):
        return self.tanh(x)


@structural("equations")
class hard_sigmoid(Kernel):
    """sigmoid is piecewise linear"""

    def sigmoid(self, x):
        return (0.25 * x + 0.5).clamp(0, 1)


@structural("states")
class ignores_initial_state(Kernel):
    """the initial state is taken as zero"""

    def stack(self, x, state, *rest):
        return super().stack(x, tuple(0 * part for part in state), *rest)


@structural("states")
class final_cell_is_activated(Kernel):
    """c_n is returned after its tanh"""

    def direction(self, *arguments):
        output, state = super().direction(*arguments)
        return output, (state[0], *(part.tanh() for part in state[1:]))


@structural("states")
class states_by_direction_first(Kernel):
    """final states are ordered by direction, then by layer"""

    def stack(self, x, state, layers, *rest):
        output, state = super().stack(x, state, layers, *rest)
        return output, tuple(part.unflatten(0, (len(layers), -1)).transpose(0, 1).flatten(0, 1) for part in state)


@structural("states")
class state_has_an_extra_axis(Kernel):
    """final states gain a leading axis, which broadcasting hides"""

    def stack(self, *arguments):
        output, state = super().stack(*arguments)
        return output, tuple(part[None] for part in state)


@structural("directions")
class reverse_output_not_flipped(Kernel):
    """the reverse direction's output stays in reverse order"""

    def direction(self, x, state, weights, reverse, lengths):
        output, state = super().direction(x, state, weights, reverse, lengths)
        return output.flip(0) if reverse else output, state


@structural("directions")
class reverse_state_from_last_step(Kernel):
    """the reverse direction's h_n is its output at the last step"""

    def direction(self, x, state, weights, reverse, lengths):
        output, state = super().direction(x, state, weights, reverse, lengths)
        return output, (output[-1], *state[1:]) if reverse else state


@structural("layers")
class layers_share_initial_state(Kernel):
    """every layer starts from the first layer's state"""

    def stack(self, x, state, layers, *rest):
        return super().stack(
            x, tuple(part[: len(layers[0])].repeat(len(layers), 1, 1) for part in state), layers, *rest
        )


@structural("layers", "rnn/values/*-l3-f32")
class third_layer_reuses_weights(Kernel):
    """the third layer uses the second layer's weights"""

    def stack(self, x, state, layers, *rest):
        return super().stack(x, state, [layers[min(depth, 1)] for depth in range(len(layers))], *rest)


@structural("options", "rnn/options/*-batchfirst")
class ignores_batch_first(Kernel):
    """batch_first is ignored when the state is reshaped"""

    def stack(self, *arguments):
        output, state = super().stack(*arguments)
        return output, tuple(p.transpose(0, 1).reshape(p.shape) if self.module.batch_first else p for p in state)


@structural("options", "rnn/options/*-nobias*")
class absent_bias_is_not_zero(Kernel):
    """without biases, a stray value is added"""

    def step(self, x, state, weights):
        bias = weights.bias_ih if weights.bias_ih is not None else torch.full_like(weights.ih[:, 0], 1e-3)
        return super().step(x, state, replace(weights, bias_ih=bias))


@mutant("layers", "rnn/options/size-deep-*")
class at_most_four_layers(Kernel):
    """layers past the fourth reuse its weights"""

    def stack(self, x, state, layers, *rest):
        return super().stack(x, state, [layers[min(depth, 3)] for depth in range(len(layers))], *rest)


@structural("precision")
class weights_in_tf32(Kernel):
    """float32 weights keep 11 bits"""

    def step(self, x, state, weights):
        return super().step(x, state, replace(weights, hh=weights.hh.half()) if x.dtype == torch.float32 else weights)


@structural("precision", "rnn/values/*-l1-f64")
class double_computed_in_float(Kernel):
    """float64 is computed in float32"""

    def step(self, x, state, weights):
        return tuple(part.float().to(x.dtype) for part in super().step(x, state, weights))


@mutant("precision", "rnn/options/memory-*")
class half_computed_in_bfloat(Kernel):
    """float16 states pass through bfloat16"""

    def step(self, x, state, weights):
        if x.dtype == torch.float16:
            x, state = x.bfloat16().half(), tuple(part.bfloat16().half() for part in state)
            return tuple(part.bfloat16().half() for part in super().step(x, state, weights))
        return super().step(x, state, weights)
