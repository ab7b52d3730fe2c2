"""What `python-loops` gives a hand-written cell: tracing time by length, and speed under Inductor.

python -m benchmarks.python_loops [tracing] [speed]

Times are CPU time on one thread, the least of several interleaved runs.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.backends.debugging import aot_eager

from benchmarks.tables import print_head, print_row
from conformance import shims

HIDDEN, BATCH, LENGTH = 64, 8, 128


class LayerNormLSTM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.from_input, self.from_hidden = nn.Linear(HIDDEN, 4 * HIDDEN), nn.Linear(HIDDEN, 4 * HIDDEN)
        self.gate_norm, self.cell_norm = nn.LayerNorm(4 * HIDDEN), nn.LayerNorm(HIDDEN)

    def forward(self, x: Tensor) -> Tensor:
        h = c = x.new_zeros(x.size(1), HIDDEN)
        outputs = []
        for t in range(x.size(0)):
            i, f, g, o = self.gate_norm(self.from_input(x[t]) + self.from_hidden(h)).chunk(4, -1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * self.cell_norm(c).tanh()
            outputs.append(h)
        return torch.stack(outputs)


class LightGRU(nn.Module):
    """So little is left to fuse that the loop's own cost shows."""

    def __init__(self) -> None:
        super().__init__()
        self.from_input, self.from_hidden = nn.Linear(HIDDEN, 2 * HIDDEN), nn.Linear(HIDDEN, 2 * HIDDEN)

    def forward(self, x: Tensor) -> Tensor:
        h, outputs = x.new_zeros(x.size(1), HIDDEN), []
        for row in x:
            new, z = (self.from_input(row) + self.from_hidden(h)).chunk(2, -1)
            h = z.sigmoid() * h + (1 - z.sigmoid()) * new.tanh()
            outputs.append(h)
        return torch.stack(outputs)


def least_seconds(jobs: list[Callable[[], Any]], rounds: int) -> list[float]:
    def seconds(job: Callable[[], Any]) -> float:
        start = time.process_time()
        job()
        return time.process_time() - start

    return [min(each) for each in zip(*([seconds(job) for job in jobs] for _ in range(rounds)), strict=True)]


def example(length: int) -> Tensor:
    x = torch.randn(length, BATCH, HIDDEN)
    torch._dynamo.mark_dynamic(x, 0)
    return x


def _nodes(module: Any) -> int:
    return sum(len(each.graph.nodes) for each in module.modules() if isinstance(each, torch.fx.GraphModule))


def exported_nodes(length: int) -> int:
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    return _nodes(torch.export.export(LayerNormLSTM(), (example(length),), dynamic_shapes=shapes).graph_module)


@torch.no_grad()
def compiled_nodes(length: int) -> int:
    counts = []

    def count(module: Any, inputs: Any) -> Any:
        counts.append(_nodes(module))
        return module

    torch.compiler.reset()
    torch.compile(LayerNormLSTM(), backend=partial(aot_eager, fw_compiler=count), fullgraph=True)(example(length))
    return counts[0]


def tracing() -> None:
    print_head("Route", "Nodes at 8", "Nodes at 512", "Seconds at 8", "Seconds at 512", "Ratio")
    for name, trace in (("export", exported_nodes), ("compile", compiled_nodes)):
        jobs: list[Callable[[], Any]] = [partial(trace, 8), partial(trace, 512)]
        nodes, (short, long) = [job() for job in jobs], least_seconds(jobs, 2)
        print_row(name, *nodes, f"{short:.2f}", f"{long:.2f}", f"{long / short:.2f}")


def _work(model: Any, x: Tensor, training: bool) -> Any:
    with torch.set_grad_enabled(training):
        y = model(x)
        return torch.autograd.grad(y.square().mean(), list(model.parameters())) if training else y


def speed() -> None:
    print_head("Cell", "Work", "Eager, ms", "Inductor, ms", "Ratio")
    for training in (False, True):
        for kind in (LayerNormLSTM, LightGRU):
            model, x = kind(), example(LENGTH)
            compiled = torch.compile(model, fullgraph=True)
            jobs: list[Callable[[], Any]] = [partial(_work, each, x, training) for each in (model, compiled)]
            torch.testing.assert_close(*(job() for job in jobs), rtol=1e-3, atol=1e-3)
            eager, rolled = least_seconds(jobs, 20)
            work = "training" if training else "inference"
            print_row(kind.__name__, work, f"{eager * 1e3:.1f}", f"{rolled * 1e3:.1f}", f"{rolled / eager:.2f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with shims.applied("all"):
        for part in (tracing, speed):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
