"""Who ran the RNN: a build's calls are repeated under the profiler, and those repeats are judged like any call.

The profiled call gets new inputs. Otherwise a target could leave each first call to PyTorch, and remember its results.
"""

from collections import Counter
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.results.outcome import Mismatch, require
from conformance.harness.spec.compare import assert_conforms
from conformance.harness.spec.kinks import away_from_kinks
from conformance.harness.spec.oracle import Oracle, Truth, widen
from conformance.harness.spec.trees import copies, leaves, outline
from conformance.harness.targets import profiling
from conformance.harness.targets.base import Inputs
from conformance.harness.targets.built import Built, Call

_CONTEXT = "in a later call, which shows who ran the RNN"


def left_to_pytorch(built: Built) -> list[str]:
    """The operators with which PyTorch does the RNN's arithmetic in a warm call of any shape."""
    oracle = next((call.oracle for call in reversed(built.calls) if call.oracle), None)
    # A requirement takes a new oracle when it changes the model, which earlier inputs may no longer suit.
    current = [call for call in built.calls if call.oracle is oracle]
    by_shape = {repr([call.grad_mode, *((x.shape, x.dtype) for x in call.inputs)]): call for call in current}
    names: set[str] = set()
    for call in by_shape.values():
        with torch.set_grad_enabled(call.grad_mode):
            names.update(_Repetition(built, call).excess())
    return sorted(names)


class _Repetition:
    def __init__(self, built: Built, call: Call) -> None:
        self._built, self._call, self._oracle = built, call, call.oracle
        self._generator = torch.Generator().manual_seed(0)

    def excess(self) -> list[str]:
        built, inputs = self._built, copies(self._call.inputs)
        trains = built.differentiated and self._call.grad_mode
        self._repeat(inputs)
        if self._oracle and trains:
            inputs = away_from_kinks(self._oracle, self._other_inputs, self._oracle.dtype)
        else:
            inputs = self._other_inputs()
        built.observer.calling(inputs)
        given = copies(inputs)
        results, work = profiling.arithmetic(lambda: built.run(given))
        built.observer.returned(results)
        if self._oracle:
            assert_conforms(results, self._oracle.account_for(results, inputs), _CONTEXT)
        else:
            self._require_same(inputs, results)
        if not work and not trains:
            return []
        allowance = profiling.allowance(lambda: built.model(*inputs), eager_rnn=built.program.may_break)
        if self._oracle and trains:
            backward = self._backward(self._oracle, results, given)
            work += Counter() if allowance else backward
        return profiling.excess(work, allowance)

    def _run(self, inputs: Inputs) -> Any:
        self._built.observer.calling(inputs)
        results = self._built.run(copies(inputs))
        self._built.observer.returned(results)
        return results

    def _other_inputs(self) -> Inputs:
        """Of the same kind and size: numbers change their signs at random, and tokens their places. Lengths stay."""
        return copies(
            (tensor * self._signs(tensor)).detach().requires_grad_(tensor.requires_grad)
            if tensor.is_floating_point()
            else tensor.roll(1, -1)
            if tensor.dim() > 1
            else tensor
            for tensor in self._call.inputs
        )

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
            renewed = Oracle(self._built.model, self._oracle.precision)
        results = self._run(inputs)
        try:
            assert_conforms(results, self._oracle.account_for(results, inputs), _CONTEXT)
        except Mismatch:
            with suppress(Exception):
                if renewed:
                    assert_conforms(results, renewed(*inputs))
                    self._oracle = renewed
                    return
            raise

    def _require_same(self, inputs: Inputs, earlier: Any) -> None:
        """For a law that uses no oracle. A model with dropout or a state of its own need not repeat its values."""
        model, first = self._built.model, leaves(earlier)
        require(all(isinstance(end, Tensor) for end in first), f"{_CONTEXT}: the result is {outline(earlier)}")
        repeats = model is None or (isinstance(model, nn.Module) and not model.training and not list(model.buffers()))
        dtype = next((tensor.dtype for tensor in first if tensor.is_floating_point()), torch.float32)
        truth = Truth(tuple(widen(first)), dtype)
        assert_conforms(tuple(leaves(self._run(inputs))), truth, _CONTEXT, values=repeats)

    def _backward(self, oracle: Oracle, results: Any, inputs: Inputs) -> profiling.Work:
        drawn = [
            torch.randn(end.shape, generator=self._generator).to(end) if end.requires_grad else None
            for end in leaves(results)
        ]
        built, cotangents, names = self._built, oracle.decided(drawn), oracle.sources(inputs)
        built.observer.differentiating(results, cotangents, names, False)
        found, work = profiling.arithmetic(lambda: built.run_backward(results, inputs, cotangents, names))
        built.observer.returned(found)
        assert_conforms(found, oracle.gradients(inputs, cotangents), _CONTEXT)
        # Autograd itself adds up the gradients of a tensor that is used twice.
        return Counter({key: count for key, count in work.items() if key[1] not in ("aten::add", "aten::add_")})
