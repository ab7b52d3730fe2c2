"""The study for the case `dynamic`."""

from typing import Any

from conformance import shims
from conformance.harness.targets.routes.base import Inputs, Size
from conformance.harness.usermodel.eager_trace import watch
from conformance.harness.usermodel.prepared import Inapplicable, PreparedModel


class PreparedForSizes(PreparedModel):
    """Of the model at other sizes than its example's."""

    def _choose_calls(self) -> list[Inputs]:
        dims = self.given.dims
        calls, varied = self.draws.of_other_sizes(dims)
        roots = {size.root: size for axes in dims for size in axes.values() if isinstance(size, Size)}
        if not calls:
            raise Inapplicable("takes no other size in eager PyTorch, within the bounds of its dynamic shapes")
        if fixed := [root for root, size in roots.items() if root not in varied and not size.hint]:
            self.notes.append(f"The model takes no other size in eager PyTorch for: {', '.join(fixed)}.")
        free = varied | set(fixed)
        self.dims = [{axis: size for axis, size in axes.items() if getattr(size, "root", "") in free} for axes in dims]
        return calls

    def axes(self) -> list[dict[str, Any]]:
        with shims.suspended():
            other = watch(self.model, self.calls[0])
        layers = [(call, other.rnns.get(name, call)) for name, call in self.seen.rnns.items() if not call.is_cell]
        found = {
            "dynamic": True,
            "dynamic_length": any(one.config.length != two.config.length for one, two in layers),
            "python_loop": other.functions != self.seen.functions,
        }
        return [{**axes, **found} for axes in super().axes()]
