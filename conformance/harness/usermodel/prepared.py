"""A user's model, made ready for one case: its mode, the calls to judge, and what they are compared with."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.cases.case import Case
from conformance.harness.cases.check import Comparisons, check_result, comparing
from conformance.harness.cases.oracle import Oracle
from conformance.harness.cases.reference_model import duplicate
from conformance.harness.core.errors import Unavailable, describe
from conformance.harness.core.failure import Mismatch
from conformance.harness.core.values import as_array
from conformance.harness.pytorch.tensors import copies
from conformance.harness.targets.routes.base import Dims, Inputs
from conformance.harness.usermodel.blindness import unnoticed_fault
from conformance.harness.usermodel.eager_trace import RnnCall, in_eager, watch
from conformance.harness.usermodel.kept_state import state_names
from conformance.harness.usermodel.nesting import tensors_in
from conformance.harness.usermodel.oracle import Basis, ModelOracle, Terms
from conformance.harness.usermodel.other_inputs import Draws
from conformance.harness.usermodel.scales import signal_between
from conformance.harness.usermodel.user_model import UserModel
from conformance.harness.usermodel.wrapper import flat_model

_NEAR, _BEYOND_ROUNDING = 1 / 100, 32
_DRAWS = 4  # of the calls, before a model whose results seldom change is refused


class Inapplicable(Unavailable):
    """The model cannot take this case. The text completes a sentence about it: "The model ..."."""


class PreparedModel:
    """Of the model in eval mode. Only copies of the user's model are ever called."""

    def __init__(self, given: UserModel, generator: torch.Generator) -> None:
        self.given, self.generator = given, generator
        self.notes: list[str] = []
        self.example: Inputs = tuple(x.detach() for x in given.example)
        self.dims: Dims = ()
        with in_eager():
            self._inner = self._in_its_mode(duplicate(given.model))
            self.model = flat_model(given, self._inner, self.results)
            self.seen = watch(self.model, self.example)
            dtype = max(self.seen.dtypes or {torch.float32}, key=lambda dtype: torch.finfo(dtype).eps)
            self._terms = Terms(Basis.EAGER, dtype, gives_nan=any(x.isnan().any() for x in self.results.values()))
            self._leave_out_unsettled()
            self._choose_basis()
            self.draws = Draws(self.example, self.seen, self._accepts, generator)
            self._terms = replace(self._terms, vary=self.draws.like, keeps_state=self.keeps_state)
            self._terms = replace(self._terms, signals=self._signals())
            self.calls = self._choose_calls()

    def oracle(self) -> ModelOracle:
        return ModelOracle(self.model, self._terms)

    @property
    def dtype(self) -> torch.dtype:
        return self._terms.dtype

    @property
    def dtypes(self) -> set[torch.dtype]:
        """Those that a target must support."""
        return {x.dtype for x in (*self.example, *self.model.parameters())}

    def _in_its_mode(self, model: nn.Module) -> nn.Module:
        return model.eval()

    def _choose_calls(self) -> list[Inputs]:
        if kept := [list(self.given.tensors)[place] for place in self.draws.kept]:
            self.notes.append(f"These inputs cannot be redrawn safely, and are used as given: {', '.join(kept)}.")
        if self.keeps_state:
            where = f" in {', '.join(self.state)}" if self.state else ""
            self.notes.append(f"The model keeps a state between calls{where}, which a route must keep too.")
        for _ in range(_DRAWS):
            calls = [self.draws.like(self.example), copies(self.example), self.draws.like(self.example)]
            calls = calls if self._accepts(calls) else calls[:1]
            oracle, deaf = self.oracle(), self.oracle()
            fault = unnoticed_fault([oracle(*inputs) for inputs in calls], [deaf(*self.example) for _ in calls])
            if not fault:
                return calls
        raise Inapplicable(
            f"cannot be judged, since a target that {fault} would pass. "
            "Its results are empty, do not depend on inputs that can be redrawn, or vary no more than their rounding."
        )

    def _signals(self) -> list[float]:
        """How far other inputs move each result."""
        one, other = (self.oracle()(*inputs).values for inputs in (self.example, self.draws.like(self.example)))
        pairs = zip(one, other, strict=True)
        return [
            signal_between(as_array(a).values, as_array(b).values) if a.is_floating_point() else 0 for a, b in pairs
        ]

    @cached_property
    def results(self) -> dict[str, Tensor]:
        """The example's, by their paths, with those that cannot be compared."""
        try:
            result = flat_model(self.given, duplicate(self._inner))(*copies(self.example))
        except BaseException as error:
            raise Inapplicable(f"fails in eager PyTorch: {describe(error)}") from error
        if not (results := dict(tensors_in(result, "result"))):
            raise Inapplicable(f"returns no tensor, but {'None' if result is None else f'a {type(result).__name__}'}")
        return results

    def _leave_out_unsettled(self) -> None:
        (oracle := self.oracle())(*self.example)
        if paths := [list(self.results)[place] for place in oracle.unsettled]:
            why = "random, or too sensitive to rounding"
            if len(paths) == len(self.results):
                raise Inapplicable(f"has no result that can be compared: each is {why}")
            self.notes.append(f"These results are {why}, and are not compared: {', '.join(paths)}.")
            self.model = flat_model(self.given, self._inner, {k: v for k, v in self.results.items() if k not in paths})

    def _choose_basis(self) -> None:
        """The oracle follows the model if eager lies near it, or no further than rounding the weights moves eager."""
        if not all(map(_is_right_in_eager, self.seen.rnns.values())):
            self._terms = replace(self._terms, basis=Basis.ORACLE_ALONE)
            self.notes.append("Eager PyTorch computes a plain RNN of this kind wrongly, and so sets no limit.")
            return
        eager, exact = self.oracle(), replace(self._terms, basis=Basis.ORACLE)
        self._settles_once(eager, self.example)
        try:
            settles = self._settles_once(oracle := ModelOracle(self.model, exact), self.example)
            follows = settles and oracle.widest <= max(_NEAR, _BEYOND_ROUNDING * eager.widest)
            why = "gives other results."
        except Exception as error:
            follows, why = False, f"raises {describe(error).splitlines()[0]}"
        if follows:
            self._terms = exact
        else:
            self.notes.append(
                f"The oracle cannot follow this model, so results are compared with eager's: in float64 it {why}"
            )
        if (widest := (oracle if follows else eager).widest) > _NEAR and self.dtype.itemsize > 2:
            self.notes.append(f"The model magnifies rounding, so a result may be off by {widest:.0%} and pass.")

    def _settles(self, calls: Sequence[Inputs]) -> bool:
        """Whether these calls, in a row, have results that can be judged. Raises what the model raises."""
        oracle = self.oracle()
        return all(self._settles_once(oracle, inputs) for inputs in calls)

    def _settles_once(self, oracle: ModelOracle, inputs: Inputs) -> bool:
        ends = zip(oracle(*inputs).values, self.model.output_names, strict=True)  # type: ignore[arg-type]
        new_nan = any(end.isnan().any() and not self.results[path].isnan().any() for end, path in ends)
        return not oracle.unsettled and not new_nan

    def _accepts(self, calls: Sequence[Inputs]) -> bool:
        with suppress(Exception):
            return self._settles(calls)
        return False

    @cached_property
    def keeps_state(self) -> bool:
        model = duplicate(self.model)
        with suppress(Exception), torch.no_grad():
            first = [end.clone() for end in model(*copies(self.example))]
            torch.testing.assert_close(list(model(*copies(self.example))), first, equal_nan=True)
            return False
        return True

    @cached_property
    def state(self) -> list[str]:
        """The attributes that hold it, as far as they can be seen."""
        with in_eager():
            return state_names(self.model, self.example) if self.keeps_state else []

    @property
    def steps(self) -> int:
        return self.seen.steps

    def axes(self) -> list[dict[str, Any]]:
        """Those of each RNN, in the order of their calls. A model without any has one entry."""
        common: dict[str, Any] = {"gradients": False, "dynamic": False, "input": "dense"}
        if self.keeps_state:
            with torch.no_grad(), in_eager():
                (used := duplicate(self.model))(*copies(self.example))
            same = all(map(torch.equal, used.buffers(), self.model.buffers()))
            common["keeps_state"] = "attributes" if same else "buffers"
        if self.seen.lengths:
            common["input"] = "listed" if self.seen.functions["tolist"] else "unsorted"
        if any("quantized" in name for name in self.seen.functions):
            common["quantized"] = True
        own = [{**call.config.axes, "module": "cell" if call.is_cell else "layers"} for call in self.seen.rnns.values()]
        return [{**axes, **common} for axes in own or [{"module": "none"}]]


def _is_right_in_eager(call: RnnCall) -> bool:
    """A plain module like this one, with new weights, so that nothing of the user's bears on it."""
    if call.is_cell:
        return True
    case = Case(config=call.config.but(length=min(call.config.length, 8)))
    model, inputs = case.model(), case.inputs()
    try:
        with torch.no_grad(), comparing(Comparisons()):
            check_result(model(*inputs), Oracle(model)(*inputs))
    except Mismatch as mismatch:  # a very wide one may miss the limit narrowly
        error = mismatch.failure.error
        return error is not None and error < 8 * mismatch.values.tolerance.limit
    return True
