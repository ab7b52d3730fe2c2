"""What a fault may know of its situation: its place in the network, earlier calls, and where a tensor came from."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from conformance.harness.core.values import leaves
from tests.support.honest import Kernel, Runtime
from tests.support.mutants.training import change_gradient

PROGRAMS = "rnn/programs/*"
HALVES = (torch.float16, torch.bfloat16)


class Situated(Kernel):
    """A fault overrides `whole` (one use of a module), `sweep` (one direction of a layer) or `advance` (one step)."""

    layers, lengths, depth, reverse, t = (), None, 0, False, 0
    uses = 0  # of this module in this call of the model, the present one included
    scene = None  # set by `watched`

    def __deepcopy__(self, memo):
        return self

    @property
    def memory(self):
        """Outlives the call."""
        return vars(self.module).setdefault("kernel_memory", {})

    @property
    def cell(self):
        return isinstance(self.module, nn.RNNCellBase)

    @property
    def stacked(self):
        return len(self.layers) > 1

    @property
    def bidirectional(self):
        return not self.cell and self.module.bidirectional

    @property
    def packed(self):
        return self.lengths is not None

    @property
    def aligned(self):
        return self.module.hidden_size % 8 == 0

    def first(self, name, value):
        """The value that was first given under this name."""
        return self.memory.setdefault(name, value)

    def stack(self, x, state, layers, lengths, between):
        self.layers, self.lengths, self.sweeps = layers, lengths, 0
        return self.use(lambda: self.whole(x, state, layers, lengths))

    def direction(self, x, state, weights, reverse, lengths):
        self.depth, self.reverse = self.sweeps // len(self.layers[0]), reverse
        self.sweeps += 1
        return self.sweep(x, state, weights, lengths)

    def step(self, x, state, weights):
        if self.cell:
            return self.use(lambda: self.advance(x, state, weights))
        self.t = next(self.clock)
        return self.advance(x, state, weights)

    def use(self, run):
        self.uses += 1
        if self.scene is None:
            return run()
        with torch._C.DisableTorchFunction():
            results = run()
        for result in leaves(results):
            result.origins = frozenset([self])
        self.scene.ran.append(self)
        return results

    def whole(self, x, state, layers, lengths):
        return super().stack(x, state, layers, lengths, None)

    def sweep(self, x, state, weights, lengths):
        self.clock = iter(range(len(x))[:: -1 if self.reverse else 1])
        return super().direction(x, state, weights, self.reverse, lengths)

    def advance(self, x, state, weights):
        return super().step(x, state, weights)


@dataclass
class Scene:
    """What the kernels of one call share."""

    target: Runtime
    model: nn.Module
    inputs: tuple
    memory: dict  # lasts as long as the build
    ran: list = field(default_factory=list)  # the kernel of each use so far


def origins(tensor):
    """What its values derive from: "input" (buffers too), "parameter", and the kernels of RNNs. Constants have none."""
    return frozenset(["parameter"]) if isinstance(tensor, nn.Parameter) else getattr(tensor, "origins", frozenset())


def learned(state):
    return origins(state[0]) == {"parameter"}


class Tracing(TorchFunctionMode):
    """Follows values through the work around the RNNs, as a compiler's graph does."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        in_place = kwargs.get("inplace") or (name.endswith("_") and not name.endswith(("__", "requires_grad_")))
        if in_place and args and isinstance(args[0], Tensor) and args[0].is_floating_point():
            args[0].overwritten = args[0].clone()
        results = function(*args, **kwargs)
        if name.startswith("new_") or name.endswith("_like") or name == "__get__":
            return results
        read = leaves(args[:1] if name.endswith("_as") or name == "to" else [args, list(kwargs.values())])
        found = frozenset().union(*(origins(each) for each in read if isinstance(each, Tensor)))
        for result in leaves(results):
            if isinstance(result, Tensor) and result.is_floating_point() and not isinstance(result, nn.Parameter):
                result.origins = found
        return results


def watched(kernel, traces=False):
    """A runtime, under the kernel's name, that shows its kernels the scene."""

    class Watching(Runtime):
        def __init__(self, name):
            super().__init__(name, kernel)

        def call(self, model, inputs):
            self.memory["calls"] = self.memory.get("calls", 0) + 1
            scene = Scene(self, model, inputs, self.memory)
            for module in model.modules():
                if "recurrence" in vars(module):
                    module.recurrence.scene = scene
            if traces:
                inputs = tuple(each.view_as(each) if isinstance(each, Tensor) else each for each in inputs)
                for each in (*inputs, *model.buffers()):
                    if isinstance(each, Tensor) and each.is_floating_point():
                        each.origins = frozenset(["input"])
            with Tracing() if traces else nullcontext():
                return model(*inputs)

    Watching.__name__, Watching.__module__, Watching.__doc__ = kernel.__name__, kernel.__module__, kernel.__doc__
    return Watching


def traced(kernel):
    """As `watched`, and tensors know their origins."""
    return watched(kernel, traces=True)


def transformed_by(name):
    """Whether the call is under this transform of torch.func: Vmap, Grad or Jvp."""
    return any(level.key().name == name for level in torch._C._functorch.get_interpreter_stack() or ())


def each_weight(weights, change):
    return replace(weights, **{name: change(weight) for name, weight in vars(weights).items() if weight is not None})


def zeros(state):
    return tuple(torch.zeros_like(part) for part in state)


def rows_below(limit, x):
    """A column that marks the first rows of a batch, which is the last axis but one."""
    return torch.arange(x.shape[-2], device=x.device)[:, None] < limit


def with_gradient_of(value, other):
    return value.detach() + (other - other.detach())


def misreading_the_state(weights, h, read):
    """Weights whose recurrent gradient is computed from what `read` gives in the backward pass, in place of `h`."""
    difference = torch.zeros_like(h)

    def fill(gradient):
        difference.data.copy_(read() - h.detach())
        return gradient

    nothing = change_gradient(difference @ weights.hh.T, fill)
    return replace(weights, bias_hh=nothing if weights.bias_hh is None else weights.bias_hh + nothing)
