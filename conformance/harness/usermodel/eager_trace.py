"""What a model does in one eager call."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from conformance import shims
from conformance.harness.cases.config import DTYPES, Config
from conformance.harness.cases.reference_model import duplicate, kind_of
from conformance.harness.core.values import leaves
from conformance.harness.pytorch.control_flow import in_control_flow, plain_control_flow
from conformance.harness.targets.routes.base import Inputs
from conformance.harness.targets.routes.graphs import is_rnn_operator

RECURRENT = (nn.RNN, nn.GRU, nn.LSTM, nn.RNNCell, nn.GRUCell, nn.LSTMCell)
_KINKED = ("relu", "max", "min", "abs", "clamp", "clip", "hard", "threshold", "topk", "sort")
_in_eager = ContextVar("in_eager", default=False)


@contextmanager
def in_eager() -> Iterator[None]:
    """For a block that runs a user's model as the reference: with no shim, and with nothing compiled."""
    with ExitStack() as stack:
        if not _in_eager.get():
            stack.enter_context(shims.suspended())
            stack.enter_context(plain_control_flow())
            stack.callback(_in_eager.reset, _in_eager.set(True))
        yield


@dataclass
class RnnCall:
    """The first call of one recurrent module."""

    name: str
    module: Any
    input: Tensor | PackedSequence
    state: Any
    calls: int = 1

    @property
    def is_cell(self) -> bool:
        return isinstance(self.module, nn.RNNCellBase)

    @property
    def config(self) -> Config:
        module, x = self.module, self.input
        precision = next((name for name, dtype in DTYPES.items() if dtype == x.data.dtype), "f32")
        sizes = {"input_size": module.input_size, "hidden_size": module.hidden_size, "bias": module.bias}
        config = Config(kind_of(module), precision=precision, given_state=self.state is not None, **sizes)
        if isinstance(x, PackedSequence):
            config = config.but(length=len(x.batch_sizes), batch=int(x.batch_sizes[0]))
        elif self.is_cell:
            return config.but(length=1, batch=len(x) if x.dim() == 2 else 1, batched=x.dim() == 2)
        else:
            length, batch = (len(x), 1) if x.dim() == 2 else x.shape[1::-1] if module.batch_first else x.shape[:2]
            config = config.but(length=length, batch=batch, batched=x.dim() == 3)
        config = config.but(kind="lstmp", projection=module.proj_size) if module.proj_size else config
        return config.but(bidirectional=module.bidirectional, layers=module.num_layers, batch_first=module.batch_first)


@dataclass
class EagerTrace:
    rnns: dict[str, RnnCall] = field(default_factory=dict)
    functions: Counter[str] = field(default_factory=Counter)
    dtypes: set[torch.dtype] = field(default_factory=set)  # those of floating point
    tokens: dict[int, int] = field(default_factory=dict)  # the padding index, by the place of an embedded input
    lengths: list[list[int]] = field(default_factory=list)  # of each packing, longest first
    random: list[str] = field(default_factory=list)  # the modules that draw random numbers themselves
    python_calls: int = 0  # of functions, but for those inside `scan` and its like
    largest: int = 0  # the most numbers in one tensor

    @property
    def has_rnn_operator(self) -> bool:
        """One that a graph can hold. A quantized one takes script objects, and so must be recorded in another form."""
        return any(is_rnn_operator(name) and "quantized" not in name for name in self.functions)

    @property
    def has_kinks(self) -> bool:
        return any(word in name for name in self.functions if "soft" not in name for word in _KINKED)

    @property
    def steps(self) -> int:
        """How many a compiler that unrolls has to record. Without an RNN, a step is some ten operators."""
        configs = [(call.calls, call.config) for call in self.rnns.values()]
        return sum(calls * c.length * c.layers * c.directions for calls, c in configs) or self.functions.total() // 10


def watch(model: nn.Module, inputs: Inputs) -> EagerTrace:
    """On a copy."""
    seen, model, inputs = EagerTrace(), duplicate(model), tuple(x.detach().clone() for x in inputs)
    names = {module: name.removeprefix("model").lstrip(".") for name, module in model.named_modules()}
    for module, name in names.items():
        if not isinstance(module, torch.jit.ScriptModule):
            _note_randomness(module, name, seen)
    with ExitStack() as stack:
        for kind in RECURRENT:
            stack.enter_context(mock.patch.object(kind, "forward", _noting(kind.forward, names, seen)))
        with torch.no_grad(), _Watching(seen, inputs):
            model(*inputs)
    seen.dtypes |= {x.dtype for x in (*inputs, *model.parameters()) if x.dtype in DTYPES.values()}
    return seen


def _note_randomness(module: nn.Module, name: str, seen: EagerTrace) -> None:
    """The generator is put back, so that the modules around this one are not taken for random."""
    before: list[Tensor] = []

    def ended(*_: object) -> None:
        if not torch.equal(state := before.pop(), torch.get_rng_state()):
            seen.random.append(name)
            torch.set_rng_state(state)

    module.register_forward_pre_hook(lambda *_: before.append(torch.get_rng_state()))
    module.register_forward_hook(ended)


def _noting(stock: Callable[..., Any], names: dict[nn.Module, str], seen: EagerTrace) -> Callable[..., Any]:
    def forward(self: nn.Module, input: Any, hx: Any = None) -> Any:
        if (name := names.get(self)) in seen.rnns:
            seen.rnns[name].calls += 1
        elif name is not None:
            state = hx if hx is None else hx.clone() if isinstance(hx, Tensor) else tuple(part.clone() for part in hx)
            seen.rnns[name] = RnnCall(name, self, input.clone() if isinstance(input, Tensor) else input, state)
        return stock(self, input, hx)

    return forward


class _Watching(TorchFunctionMode):
    def __init__(self, seen: EagerTrace, inputs: Inputs) -> None:
        super().__init__()
        self._seen = seen
        self._places = {x.untyped_storage().data_ptr(): place for place, x in enumerate(inputs)}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name, seen = func(*args, **(kwargs or {})), getattr(func, "__name__", ""), self._seen
        seen.functions[name] += 1
        seen.python_calls += not in_control_flow.get()
        seen.largest = max([seen.largest, *(x.numel() for x in leaves(result) if _is_computed(x))])
        seen.dtypes.update(x.dtype for x in leaves(result) if isinstance(x, Tensor) and x.dtype in DTYPES.values())
        if name == "embedding" and (place := self._places.get(args[0].untyped_storage().data_ptr())) is not None:
            seen.tokens[place] = (kwargs or {}).get("padding_idx") or 0
        if name == "_pack_padded_sequence":
            seen.lengths.append(args[1].tolist())
        return result


def _is_computed(value: Any) -> bool:
    return isinstance(value, Tensor) and not isinstance(value, nn.Parameter)
