"""Who ran the RNN: a build's calls are repeated under the profiler, and those repeats are judged like any call.

The profiled call gets new inputs. Otherwise a target could leave each first call to PyTorch, and remember its results.
A bare kernel's calls are all profiled as they are made, so it needs repeats only to show that it stays right.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.cases.check import check_result
from conformance.harness.cases.mistakes import Answered
from conformance.harness.cases.oracle import Expected, Oracle, widen
from conformance.harness.cases.relu_margin import away_from_kinks
from conformance.harness.core.failure import Mismatch, require
from conformance.harness.core.values import leaves, outline
from conformance.harness.pytorch.tensors import mapped, replicas
from conformance.harness.targets.built import Built, MadeCall
from conformance.harness.targets.routes import profiling
from conformance.harness.targets.routes.base import Inputs

_CONTEXT = "in a later call, which shows who ran the RNN"
# A kernel has no build, so any earlier call in its process counts. Large inputs are called again by cases of their own.
_ENOUGH_CALLS, _MOST_ELEMENTS = 3, 2048


def operators_left_to_pytorch(built: Built) -> list[str]:
    """The operators with which PyTorch does the RNN's arithmetic in a warm call of any kind."""
    oracle = next((call.oracle for call in reversed(built.calls) if call.oracle), None)
    # A requirement takes a new oracle when it changes the model, which earlier inputs may no longer suit.
    current = [call for call in built.calls if call.oracle is oracle]
    names: set[str] = set()
    alone = all(call.kernel_alone for call in built.calls)
    for call in {_kind(call): call for call in current}.values():
        if alone and (built.calls_in_case >= _ENOUGH_CALLS or _is_large(call)):
            continue
        with torch.set_grad_enabled(call.grad_mode):
            names.update(_Repetition(built, call).excess())
    return sorted(names)


def _is_large(call: MadeCall) -> bool:
    return any(x.numel() > _MOST_ELEMENTS for x in leaves(call.inputs) if isinstance(x, Tensor))


def _kind(call: MadeCall) -> str:
    """What a target may choose its path by: shapes, strides, and the flags that a model branches on."""
    tensors = [x for x in leaves(call.inputs) if isinstance(x, Tensor)]
    flags = [x.item() for x in tensors if x.dim() == 0 and not x.is_floating_point()]
    return repr([call.grad_mode, flags, *((x.shape, x.stride(), x.dtype) for x in tensors)])


class _Repetition:
    def __init__(self, built: Built, call: MadeCall) -> None:
        self._built, self._call = built, call
        self._oracle = None if isinstance(call.oracle, Answered) else call.oracle
        self._generator = torch.Generator().manual_seed(0)

    def excess(self) -> list[str]:
        built, inputs = self._built, replicas(self._call.inputs)
        trains = built.differentiated and self._call.grad_mode
        self._repeat(inputs)
        if self._oracle and trains:
            inputs = away_from_kinks(self._oracle, self._other_inputs, self._oracle.dtype)
        else:
            inputs = self._other_inputs()
        given = replicas(inputs)
        results, work = profiling.arithmetic(lambda: built.repeat(given), built.program.only_the_rnn)
        if self._oracle:
            check_result(results, self._oracle.account_for(results, inputs), _CONTEXT)
        else:
            self._require_same(inputs, results)
        if not work and not trains:
            return []
        if built.program.only_the_rnn:
            return sorted(name for _, name in work)
        allowance = profiling.allowance(lambda: built.model(*inputs), eager_rnn=built.program.may_break)
        if self._oracle and trains:
            work += profiling.unexplained(self._backward(self._oracle, results, given), allowance)
        return profiling.excess(work, allowance)

    def _run(self, inputs: Inputs) -> Any:
        return self._built.repeat(replicas(inputs))

    def _other_inputs(self) -> Inputs:
        """Of the same kind and size: numbers change their signs at random, and tokens their places. Lengths stay."""
        if self._oracle and self._oracle.vary:
            return self._oracle.vary(self._call.inputs)
        return mapped(self._varied, replicas(self._call.inputs))

    def _varied(self, tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.roll(1, -1) if tensor.dim() > 1 else tensor
        distinct = tensor.detach()[tuple(slice(None if stride else 1) for stride in tensor.stride())]
        distinct.mul_(self._signs(distinct))
        return tensor

    def _signs(self, like: Tensor) -> Tensor:
        signs = 2 * torch.randint(2, like.shape, generator=self._generator) - 1
        return (signs if (signs < 0).any() else -signs).to(like)

    def _repeat(self, inputs: Inputs) -> None:
        """The requirement may have changed the model after its last check. The target may not, in this call."""
        __tracebackhide__ = True
        if self._oracle is None:
            self._require_same(inputs, self._call.results)
            return
        renewed = None
        with suppress(Exception):  # not every callable has a twin
            renewed = self._oracle.renewed(self._built.model)
        results = self._run(inputs)
        try:
            check_result(results, self._oracle.account_for(results, inputs), _CONTEXT)
        except Mismatch:
            with suppress(Exception):
                if renewed:
                    check_result(results, renewed(*inputs))
                    self._oracle = renewed
                    return
            raise

    def _require_same(self, inputs: Inputs, earlier: Any) -> None:
        """For a law that uses no oracle. A model with dropout or a state of its own need not repeat its values."""
        model, first = self._built.model, leaves(earlier)
        require(all(isinstance(end, Tensor) for end in first), f"{_CONTEXT}: the result is {outline(earlier)}")
        repeats = model is None or (isinstance(model, nn.Module) and not model.training and not list(model.buffers()))
        dtype = next((tensor.dtype for tensor in first if tensor.is_floating_point()), torch.float32)
        truth = Expected(tuple(widen(first)), dtype)
        check_result(tuple(leaves(self._run(inputs))), truth, _CONTEXT, values=repeats)

    def _backward(self, oracle: Oracle, results: Any, inputs: Inputs) -> profiling.Work:
        drawn = [
            torch.randn(end.shape, generator=self._generator).to(end) if end.requires_grad else None
            for end in leaves(results)
        ]
        built, cotangents, names = self._built, oracle.decided(drawn), oracle.sources(inputs)
        found, work = profiling.arithmetic(lambda: built.gradients(results, cotangents, names, counted=False))
        check_result(found, oracle.gradients(inputs, cotangents), _CONTEXT)
        return work
