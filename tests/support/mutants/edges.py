"""Faulty rewrites across an RNN's edge: of what is sliced, folded or fused just before it or just after it."""

from contextlib import ExitStack
from types import SimpleNamespace

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from conformance.harness.core.values import leaves
from tests.support.honest import Runtime
from tests.support.mutants.registry import mutant
from tests.support.mutants.situation import PROGRAMS

ALL = slice(None)


class Peephole(Runtime):
    """A fault overrides `before`, for an RNN whose input an operator made, or `after`, for a reader of its results.

    A `use` is one call of an RNN on a dense batch: its `rnn`, `time` axis, `x`, initial `state`, `y` and `h`.
    """

    def before(self, use, made):
        """Other results for the RNN, if any. `made` has the operator's `name` and `args`."""

    def after(self, use, name, read, rest):
        """Another result for the operator, if any."""

    def call(self, model, inputs):
        with ExitStack() as stack:
            for rnn in (module for module in model.modules() if isinstance(module, nn.RNNBase)):
                stack.enter_context(rnn.register_forward_hook(self.ran))
            stack.enter_context(_Reading(self))
            return model(*inputs)

    def ran(self, rnn, arguments, results):
        if not arguments or not isinstance(x := arguments[0], Tensor) or x.dim() != 3:
            return None
        use = SimpleNamespace(rnn=rnn, time=int(rnn.batch_first), x=x, state=arguments[1:])
        results = (hasattr(x, "made") and self.before(use, x.made)) or results
        use.y, use.h, *_ = leaves(results)
        use.y.use = use.h.use = use
        return results


class _Reading(TorchFunctionMode):
    def __init__(self, target):
        super().__init__()
        self.target = target

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, use = getattr(function, "__name__", ""), getattr(args[0], "use", None) if args else None
        if use and (other := self.target.after(use, name, args[0], args[1:])) is not None:
            return other
        result = function(*args, **kwargs or {})
        if isinstance(result, Tensor) and name != "__get__" and not any(result is each for each in args):
            result.made = SimpleNamespace(name=name, args=args)
        return result


def takes(use, name, rest, index):
    """Whether it is a subscript with `index` on the time axis."""
    return name == "__getitem__" and repr(rest[0]) == repr((ALL, index) if use.time else index)


def again(use, x):
    return use.rnn.forward(x, *use.state)


@mutant("edges", PROGRAMS)
class last_step_is_the_final_state(Peephole):
    """`output[-1]` is rewritten to `h_n`, on a bidirectional RNN too"""

    def after(self, use, name, read, rest):
        if read is use.y and takes(use, name, rest, -1):
            return torch.cat(use.h[-1 - use.rnn.bidirectional :].unbind(), -1)


@mutant("edges", PROGRAMS)
class final_state_is_the_last_step(Peephole):
    """`h_n[-1]` is read from the output's last step, which for the reverse direction is its first"""

    def after(self, use, name, read, rest):
        if read is use.h and name == "__getitem__" and repr(rest[0]) == "-1":
            return use.y.select(use.time, -1)[:, -read.shape[-1] :].clone()


@mutant("edges", PROGRAMS)
class early_steps_are_run_alone(Peephole):
    """a slice of the output's first steps moves before the RNN, though a reverse direction needs the others"""

    def after(self, use, name, read, rest):
        if read is use.y and takes(use, name, rest, slice(2)):
            return again(use, use.x[rest[0]])[0]


@mutant("edges", PROGRAMS)
class fused_activation_overwrites_the_output(Peephole):
    """a tanh is fused into the RNN's output, though that output is returned too"""

    def after(self, use, name, read, rest):
        if read is use.y and name == "tanh" and not read.requires_grad:
            return read.tanh_().clone()


@mutant("edges", PROGRAMS)
class folded_scale_reaches_the_state(Peephole):
    """a factor on the output is folded into the last layer, and so scales `h_n` too"""

    def after(self, use, name, read, rest):
        if read is use.y and name == "mul" and isinstance(rest[0], float) and not read.requires_grad:
            use.h[-1].mul_(rest[0])


@mutant("edges", PROGRAMS)
class flips_around_two_directions_cancel(Peephole):
    """flips in time before and after a bidirectional RNN are dropped, and its directions not exchanged"""

    def after(self, use, name, read, rest):
        made = getattr(use.x, "made", None)
        if read is use.y and use.rnn.bidirectional and made and name == made.name == "flip":
            return again(use, made.args[0])[0] if rest == made.args[1:] == (use.time,) else None


@mutant("edges", PROGRAMS)
class padding_is_not_run(Peephole):
    """steps of zeros that `pad` adds are taken to leave the state as it is"""

    def before(self, use, made):
        if made.name == "pad":
            y, state = again(use, made.args[0])
            return nn.functional.pad(y, made.args[1]), state


@mutant("edges", PROGRAMS)
class folded_shift_needs_a_bias(Peephole):
    """a learned shift of the input is folded into the RNN's bias, and lost if it has none"""

    def before(self, use, made):
        if made.name == "add" and isinstance(made.args[1], nn.Parameter) and not use.rnn.bias:
            return again(use, made.args[0])
