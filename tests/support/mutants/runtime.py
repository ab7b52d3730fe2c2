"""Faults around the arithmetic: stale or shared memory, frozen shapes, lost hooks and missing checks."""

import copy
from unittest import mock

import torch

from conformance.harness.cases.packing import Unpack
from conformance.harness.core.values import leaves
from tests.support.honest import Kernel, Runtime
from tests.support.mutants.registry import mutant, structural


@structural("lengths", "rnn/dynamic/length-*")
class frozen_length(Runtime):
    """steps past the example's length are dropped"""

    def call(self, model, inputs):
        return model(inputs[0][: len(self.example[0])], *inputs[1:])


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
