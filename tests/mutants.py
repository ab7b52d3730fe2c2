"""Faulty targets, each with one fault that a real kernel or compiler has had or could have.

A fault overrides one piece of the honest target's arithmetic (`Kernel`) or of the runtime around it (`Runtime`).
Each is registered with the cases that are meant to catch it, and with whether the smoke level must.
"""

import copy
from dataclasses import dataclass, replace
from unittest import mock

import torch
from torch import nn

from conformance.harness.spec.packing import Unpack
from conformance.harness.spec.trees import leaves
from tests.honest import Kernel, Runtime


@dataclass(frozen=True)
class Mutant:
    family: str
    fault: str
    caught_by: str
    structural: bool


MUTANTS = {}
honest = Runtime("honest")


def mutant(family, caught_by, structural=False):
    def register(fault):
        name = fault.__name__
        MUTANTS[name] = Mutant(family, fault.__doc__, caught_by, structural)
        return Runtime(name, fault) if issubclass(fault, Kernel) else fault(name)

    return register


def structural(family, caught_by="rnn/values/*-l2-f32"):
    return mutant(family, caught_by, structural=True)


def reorder(gates, order):
    return torch.cat([gates.chunk(len(order), -1)[index] for index in order], -1)


def change_gradient(tensor, change):
    """The same values, with `change` applied to the gradient that flows back through them."""
    tensor = tensor.view_as(tensor)
    if tensor.requires_grad:
        tensor.register_hook(change)
    return tensor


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


@structural("lengths", "rnn/dynamic/length-*")
class frozen_length(Runtime):
    """steps past the example's length are dropped"""

    def call(self, model, inputs):
        return model(inputs[0][: len(self.example[0])], *inputs[1:])


@structural("lengths", "rnn/packed/*")
class runs_into_the_padding(Kernel):
    """packed sequences all run to the longest length"""

    def direction(self, x, state, weights, reverse, lengths):
        return super().direction(x, state, weights, reverse, None)


@structural("lengths", "rnn/packed/*")
class frozen_lengths(Runtime):
    """the example's sequence lengths are baked in"""

    def call(self, model, inputs):
        pairs = zip(inputs, self.example, strict=True)
        return model(*(old if old.dtype == torch.int64 and old.dim() == 1 else new for new, old in pairs))


@mutant("lengths", "rnn/packed/padding-value-*")
class pads_with_zero(Runtime):
    """padding_value is ignored"""

    def call(self, model, inputs):
        for module in model.modules():
            if isinstance(module, Unpack):
                module.padding_value = 0.0
        return model(*inputs)


@structural("dropout", "rnn/dropout/*")
class no_dropout(Kernel):
    """dropout is left out"""

    def dropout(self, x):
        return x


@structural("dropout", "rnn/dropout/eval-*")
class dropout_in_eval(Kernel):
    """dropout stays on in eval mode"""

    def dropout(self, x):
        return nn.functional.dropout(x, self.module.dropout)


@mutant("dropout", "rnn/dropout/random-*")
class dropout_is_not_scaled(Kernel):
    """kept elements are not scaled"""

    def dropout(self, x):
        return x * self.mask(x) if self.module.training else x


@mutant("dropout", "rnn/dropout/random-*")
class one_mask_for_all_steps(Kernel):
    """every step has the same dropout mask"""

    def mask(self, x):
        return super().mask(x[:1])


@mutant("dropout", "rnn/dropout/random-*")
class frozen_mask(Kernel):
    """every call has the same dropout mask"""

    def mask(self, x):
        return torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) >= self.module.dropout


@mutant("dropout", "rnn/dropout/backward-*")
class new_mask_in_backward(Kernel):
    """the backward pass draws its own mask"""

    def dropout(self, x):
        forward, backward = super().dropout(x), super().dropout(x)
        return forward.detach() + (backward - backward.detach())


@structural("gradients", "rnn/gradients/all-*")
class truncates_backpropagation(Kernel):
    """no gradient flows through the recurrent state"""

    def step(self, x, state, weights):
        return super().step(x, (state[0].detach(), *state[1:]), weights)


@structural("gradients", "rnn/gradients/all-*")
class recurrent_bias_gets_the_input_bias_gradient(Kernel):
    """both GRU biases get the same gradient"""

    def step(self, x, state, weights):
        if weights.bias_hh is not None:
            shift = weights.bias_hh - weights.bias_hh.detach()
            weights = replace(weights, bias_ih=weights.bias_ih + shift, bias_hh=weights.bias_hh.detach())
        return super().step(x, state, weights)


@structural("gradients", "rnn/gradients/all-*")
class ignores_the_cell_gradient(Kernel):
    """the gradient that arrives at c_n is dropped"""

    def direction(self, *arguments):
        output, state = super().direction(*arguments)
        return output, (state[0], *(change_gradient(part, torch.zeros_like) for part in state[1:]))


@mutant("gradients", "rnn/gradients/scaled-*")
class clips_gradients(Kernel):
    """gradients are clipped at 100"""

    def step(self, *arguments):
        return tuple(change_gradient(part, lambda g: g.clamp(-100, 100)) for part in super().step(*arguments))


@structural("gradients", "rnn/gradients/only-*")
class trains_only_if_the_input_needs_it(Kernel):
    """recurrent weights get no gradient unless the input needs one"""

    def step(self, x, state, weights):
        return super().step(x, state, weights if x.requires_grad else replace(weights, hh=weights.hh.detach()))


@structural("staleness", "guards/stale/*")
class frozen_weights(Runtime):
    """weights are copied at the first call"""

    def call(self, model, inputs):
        if torch.is_grad_enabled():
            return model(*inputs)
        frozen = self.memory.setdefault("weights", copy.deepcopy(dict(model.named_parameters())))
        return torch.func.functional_call(model, frozen, inputs)


@mutant("staleness", "guards/stale/*")
class trusts_the_version_counter(Runtime):
    """packed weights are renewed only when a weight's identity or version changes"""

    def call(self, model, inputs):
        weights = dict(model.named_parameters())
        key = tuple((id(weight), weight._version, weight.data_ptr()) for weight in weights.values())
        if torch.is_grad_enabled():
            return model(*inputs)
        return torch.func.functional_call(model, self.memory.setdefault(key, copy.deepcopy(weights)), inputs)


@structural("staleness", "rnn/state/repeated-*")
class state_leaks_between_calls(Runtime):
    """a later call's result is mixed with the last one's"""

    def call(self, model, inputs):
        results = model(*inputs)
        first = leaves(results)[0]
        last, self.memory["last"] = self.memory.get("last"), first.detach().clone()
        if last is not None and last.shape == first.shape:
            first.data += 1e-3 * last
        return results


@structural("staleness", "rnn/state/repeated-*")
class caches_by_address(Runtime):
    """an input at the same address is taken to be unchanged"""

    def call(self, model, inputs):
        address = (inputs[0].data_ptr(), inputs[0].shape)
        _, remembered = self.memory.setdefault(address, (inputs[0], inputs[0].clone()))
        return model(remembered, *inputs[1:])


@structural("aliasing", "rnn/state/untouched-*")
class reuses_its_output_buffer(Runtime):
    """every call writes to the same output buffer"""

    def call(self, model, inputs):
        results = model(*inputs)
        first = leaves(results)[0]
        first.data = self.memory.setdefault((first.shape, first.dtype), first.detach().clone()).copy_(first.detach())
        return results


@structural("aliasing", "rnn/state/untouched-*")
class updates_the_state_in_place(Kernel):
    """the final state is also written to the caller's initial state"""

    def stack(self, x, state, *rest):
        output, final = super().stack(x, tuple(part.clone() for part in state), *rest)
        state[0].data.copy_(final[0])
        return output, final


@mutant("aliasing", "rnn/state/unaliased-*")
class final_state_is_a_view(Kernel):
    """h_n is a view of the output's last step"""

    def stack(self, x, state, layers, lengths, between):
        output, state = super().stack(x, state, layers, lengths, between)
        return output, (output[-1:], *state[1:]) if len(state[0]) == 1 and lengths is None else state


@mutant("aliasing", "rnn/options/strided-*")
class ignores_strides(Runtime):
    """inputs are read as if they were contiguous"""

    def call(self, model, inputs):
        x = inputs[0]
        return model(x.as_strided(x.shape, torch.empty(x.shape).stride()), *inputs[1:])


@mutant("inputs", "rnn/inputs/*")
class broadcasts_a_bad_state(Kernel):
    """a state of the wrong batch is broadcast"""

    def check(self, x, state, layers):
        pass


@mutant("hooks", "guards/hooks/present-*")
class drops_hooks(Runtime):
    """the RNN's hooks never run"""

    def call(self, model, inputs):
        rnn = getattr(model, "rnn", model)
        with mock.patch.multiple(rnn, _forward_hooks={}, _forward_pre_hooks={}):
            return model(*inputs)


@mutant("hooks", "guards/hooks/removed-*")
class keeps_removed_hooks(Runtime):
    """a hook that has run once can no longer be removed"""

    def call(self, model, inputs):
        rnn = getattr(model, "rnn", model)
        for table in ("_forward_hooks", "_forward_pre_hooks"):
            self.memory.setdefault(table, {}).update(getattr(rnn, table))
            getattr(rnn, table).update(self.memory[table])
        return model(*inputs)


@mutant("lengths", "rnn/properties/batch-order-*")
class sorts_the_batch(Kernel):
    """a batch of more than five comes back sorted by its first input"""

    def stack(self, x, state, *rest):
        output, final = super().stack(x, state, *rest)
        return output[:, x[0, :, 0].argsort()] if x.shape[1] > 5 else output, final
