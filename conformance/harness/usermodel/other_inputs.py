"""Other inputs like a user's: other values, and other sizes. Eager PyTorch decides which of them the model takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from conformance.harness.targets.routes.base import Dims, Inputs, Size
from conformance.harness.usermodel.eager_trace import EagerTrace

Accepts = Callable[[Sequence[Inputs]], bool]
Redraw = Callable[[Tensor], Tensor]
_FEWEST_SAMPLES = 64  # a shorter vector of numbers may be one weight, or one length, for each row


class Draws:
    def __init__(self, example: Inputs, seen: EagerTrace, accepts: Accepts, generator: torch.Generator) -> None:
        self._example, self._seen, self._accepts, self._generator = example, seen, accepts, generator
        ways = {place: way for place in range(len(example)) if (way := self._way(place))}
        self._ways = {place: way for place, way in ways.items() if accepts([self._changed(example, {place: way})])}
        # The largest input is the data, even if it looks like a mask, as ones do. A target must not ignore it.
        data = max(range(len(example)), key=lambda place: example[place].numel())
        if data not in self._ways and accepts([self._changed(example, {data: self._anew})]):
            self._ways[data] = self._anew

    @property
    def kept(self) -> list[int]:
        """The places of the inputs that are used as given."""
        return [place for place in range(len(self._example)) if place not in self._ways]

    def like(self, inputs: Inputs) -> Inputs:
        """Other values in the same shapes, or else the same values."""
        drawn = self.redrawn(inputs)
        return drawn if self._accepts([drawn]) else self._changed(inputs, {})

    def redrawn(self, inputs: Inputs) -> Inputs:
        """Other values in the same shapes, which the model may not take."""
        return self._changed(inputs, self._ways)

    def _changed(self, inputs: Inputs, ways: Mapping[int, Redraw]) -> Inputs:
        drawn = [ways.get(place, torch.clone)(x.detach().cpu()) for place, x in enumerate(inputs)]
        return tuple(new.to(x).requires_grad_(x.requires_grad) for new, x in zip(drawn, inputs, strict=True))

    def _way(self, place: int) -> Redraw | None:
        x = self._example[place].detach()
        if place in self._seen.tokens:
            words = x[x != self._seen.tokens[place]]
            return (lambda x: self._shuffled(x, x != self._seen.tokens[place])) if len(words.unique()) > 1 else None
        if self._is_packed_by(x):
            return self._other_lengths if len(x) > 1 and x.max() > 1 else None
        if not x.is_floating_point() or not x.isfinite().all() or (x.dim() < 2 and x.numel() < _FEWEST_SAMPLES):
            return None
        if not x.any():  # an initial state, or a stand-in for data
            return lambda x: torch.randn(x.shape, generator=self._generator) / 2
        return (lambda x: self._shuffled(x, x.isfinite())) if len(x.unique()) > 2 else None  # or else it is a mask

    def _is_packed_by(self, x: Tensor) -> bool:
        return x.dim() == 1 and not x.is_floating_point() and sorted(x.tolist(), reverse=True) in self._seen.lengths

    def _shuffled(self, x: Tensor, where: Tensor) -> Tensor:
        """Its own values keep it within whatever range the model needs."""
        values = x[where]
        return x.masked_scatter(where, values[torch.randperm(len(values), generator=self._generator)])

    def _anew(self, x: Tensor) -> Tensor:
        """Numbers keep their signs, and integers their range, or else are 0 or 1."""
        if x.is_floating_point() or x.is_complex():
            noise = torch.rand(x.shape, generator=self._generator)
            return x * noise if x.any() else noise
        low, high = (int(x.min()), int(x.max())) if x.numel() else (0, 0)
        low, high = (low, high) if low < high else (0, max(high, 1))
        return torch.randint(low, high + 1, x.shape, generator=self._generator)

    def _other_lengths(self, lengths: Tensor) -> Tensor:
        """In the same order, and with the same longest."""
        drawn = torch.randint(1, int(lengths.max()) + 1, lengths.shape, generator=self._generator).to(lengths)
        drawn[0] = lengths.max()
        order = lengths.argsort(descending=True, stable=True)
        return lengths.index_put((order,), drawn.sort(descending=True).values)

    def of_other_sizes(self, dims: Dims) -> tuple[list[Inputs], set[str]]:
        """A larger and a smaller call, and the names of the sizes that vary in either."""
        axes = [(x.shape[axis], size) for x, own in zip(self._example, dims, strict=True) for axis, size in own.items()]
        roots = {
            size.root: (size, (length - size.offset) // size.scale) for length, size in axes if isinstance(size, Size)
        }
        calls: list[Inputs] = []
        varied: set[str] = set()
        for candidates in (_larger, _smaller):
            chosen: dict[str, int] = {}
            for root, (size, given) in roots.items():
                for value in candidates(given):
                    tried = {**chosen, root: value}
                    if size.allows(value) and value != given and self._accepts([*calls, self.resized(dims, tried)]):
                        chosen = tried
                        break
            calls += [self.like(self.resized(dims, chosen))] if chosen else []
            varied.update(chosen)
        return calls, varied

    def resized(self, dims: Dims, values: Mapping[str, int]) -> Inputs:
        """Rows are repeated or left out evenly, so that sorted lengths stay sorted, and padding stays at the end."""
        inputs, stretches = [], {}
        for x, own in zip(self._example, dims, strict=True):
            x = x.detach()
            for axis, size in own.items():
                if isinstance(size, Size) and size.root in values:
                    old, new = x.shape[axis], values[size.root] * size.scale + size.offset
                    stretches[size] = old, new
                    x = x.index_select(axis, torch.arange(new) * old // new)
            inputs.append(x)
        for place, (x, own) in enumerate(zip(self._example, dims, strict=True)):
            if x.dim() == 1 and x.dtype in (torch.int32, torch.int64) and len(x) and place not in self._seen.tokens:
                others = [stretch for size, stretch in stretches.items() if size not in own.values()]
                fitting = [
                    (old, new) for old, new in others if old == x.max() or (old > x.max() and self._is_packed_by(x))
                ]
                if fitting:
                    old, new = min(fitting)
                    inputs[place] = -(-inputs[place] * new // old)
        return tuple(inputs)


def _larger(size: int) -> Iterator[int]:
    yield from (size + 3, 2 * size, size + 2, size + 1)


def _smaller(size: int) -> Iterator[int]:
    """Not 1, which a route may refuse."""
    yield from (value for value in (size - 2, size // 2, size - 1) if value > 1)
