"""The study for the case `dynamic`."""

from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch

from conformance.harness.cases.reference_model import duplicate
from conformance.harness.pytorch.size_guards import Guard
from conformance.harness.pytorch.size_probe import probed_guards
from conformance.harness.pytorch.tensors import copies
from conformance.harness.targets.routes.base import Dims, Inputs, Size
from conformance.harness.usermodel.declared_sizes import changed
from conformance.harness.usermodel.eager_trace import in_eager, watch
from conformance.harness.usermodel.kept_state import held_in
from conformance.harness.usermodel.prepared import Inapplicable, PreparedModel
from conformance.harness.usermodel.size_range import SizeRange


class PreparedForSizes(PreparedModel):
    """Of the model at other sizes than its example's."""

    def _choose_calls(self) -> list[Inputs]:
        self._use(self._untied(self.given.dims))
        left = self._settle_auto()
        if left and not self.range.roots:
            raise Inapplicable(f"has no size left to vary. {left[0]}")
        self.notes += left
        calls, varied = self.draws.of_other_sizes(self.dims)
        if not calls:
            raise Inapplicable("takes no other size in eager PyTorch, within the bounds of its dynamic shapes")
        stuck = {name: self.range.sizes[root.axis] for name, root in self.range.roots.items() if name not in varied}
        if told := [self._label(name) if size.hint else name for name, size in stuck.items() if name not in self._auto]:
            self.notes.append(f"The model takes no other size in eager PyTorch for: {', '.join(told)}.")
        self._leave_out({name for name, size in stuck.items() if size.hint})
        if ones := [self._label(name) for name, root in self.range.roots.items() if root.given == 1]:
            self.notes.append(f"Stock torch.export fixes a size that is 1 in the example: {', '.join(ones)}.")
        if auto := [self._label(name) for name in self.range.roots if name in self._auto]:
            self.notes.append(f"Dim.AUTO lets a route fix a size, so these are Dim.DYNAMIC here: {', '.join(auto)}.")
        return calls

    def _use(self, dims: Dims) -> None:
        self.dims, self.range = dims, SizeRange(dims, self.example, list(self.given.tensors), self.seen.largest)

    def _leave_out(self, roots: set[str]) -> None:
        self._use([{n: size for n, size in axes.items() if Size.of(size).root not in roots} for axes in self.dims])

    def _label(self, root: str) -> str:
        return self.range.label(self.range.roots[root].axis)

    def _untied(self, dims: Dims) -> Dims:
        """Two hinted axes of one input are equally long by chance, if the model lets one of them vary alone."""
        found = [{axis: Size.of(size) for axis, size in axes.items()} for axes in dims]
        for place, axes in enumerate(found):
            for axis, size in list(axes.items()):
                if size.hint and list(axes.values()).count(size) > 1:
                    axes[axis] = alone = changed(size, root=f"{size.root}_{place}_{axis}")
                    doubled = self.draws.resized(found, {alone.root: 2 * self.example[place].shape[axis]})
                    if not self._accepts([doubled]):
                        axes[axis] = size
        return found

    def _settle_auto(self) -> list[str]:
        """A size of Dim.AUTO stays fixed if the model's own code fixes it, which a note says. Any other must vary."""
        sizes = self.range.sizes.values()
        self._auto = {size.root for size in sizes} - {size.root for size in sizes if size.hint != "AUTO"}
        fixed = {name for name in self._auto if self.range.roots[name].given == 1}
        notes = []
        for guard in self.guards if self._auto else ():
            if (name := self.range.fixed_by(guard)) and name in self._auto - fixed and not self._loops_over(name):
                fixed.add(name)
                notes.append(f"Dim.AUTO leaves {self._label(name)} as it is, since {self.told(guard)}")
        self._leave_out(fixed)
        demanded = {size: changed(size, hint="DYNAMIC") for size in sizes if size.hint == "AUTO"}
        self._use([{axis: demanded.get(Size.of(size), size) for axis, size in axes.items()} for axes in self.dims])
        return notes

    def probed(self, inputs: Inputs) -> list[Guard]:
        """A state that starts as None leads a second call another way."""
        with in_eager():
            return probed_guards(duplicate(self.model), copies(inputs), self.dims, calls=1 + self.keeps_state)

    @cached_property
    def _probed(self) -> list[Guard]:
        return self.probed(self.example)

    def state_shapes(self, inputs: Inputs) -> list[torch.Size] | None:
        """After a first call with these, if the model takes them."""
        with in_eager(), torch.no_grad(), suppress(Exception):
            (model := duplicate(self.model))(*copies(inputs))
            return [each.shape for each in held_in(model, self.state)]
        return None

    @property
    def guards(self) -> list[Guard]:
        """What the model's own Python assumes of the sizes, on the way that the example takes through it."""
        return self.range.narrowing(self._probed)

    def told(self, guard: Guard) -> str:
        place, _, text = (guard.line or "the model: ").partition(": ")
        if name := self.range.fixed_by(guard):
            return f"{place} fixes {self._label(name)}: {text}"
        return f"{place} holds a trace to {guard.spelled(self.range.label)}: {text}"

    def _loops_over(self, name: str) -> bool:
        """Whether the model's Python does ever more as that size grows. A branch adds its work only once."""
        counts = {(given := self.range.example[name]): self.seen.python_calls}
        for value in (2 * given, 4 * given, given + 1, given + 2, given - 1, given - 2):
            if len(counts) < 3:
                with suppress(Exception), in_eager():
                    counts[value] = watch(self.model, self.draws.resized(self.dims, {name: value})).python_calls
        return len(counts) > 1 and all(few < more for (_, few), (_, more) in pairwise(sorted(counts.items())))

    @cached_property
    def has_python_loop(self) -> bool:
        return any(map(self._loops_over, self.range.roots))

    def axes(self) -> list[dict[str, Any]]:
        with in_eager():
            other = watch(self.model, self.calls[0])
        layers = [(call, other.rnns.get(name, call)) for name, call in self.seen.rnns.items() if not call.is_cell]
        found = {
            "dynamic": True,
            "dynamic_length": any(one.config.length != two.config.length for one, two in layers),
            "python_loop": self.has_python_loop,
        }
        return [{**axes, **found} for axes in super().axes()]
