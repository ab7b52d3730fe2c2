"""Compile time, step time and peak memory of a 2-layer RNN under Inductor, shimmed beside stock and eager.

Every compilation starts from empty caches, after one warm-up model that has no RNN. Steps of eager and compiled code
alternate. Only the ratios mean anything on another machine. `inference` is a table of its own: the CPU time of a call
without gradients, shimmed over eager, which takes half a minute.

    python -m benchmarks.shims [inference] [shims] [patches] [stock]
"""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from torch import nn
from torch._inductor import config
from torch._inductor.utils import fresh_cache

from benchmarks.tables import print_head, print_row, seconds
from conformance import shims
from conformance.harness.core.errors import describe
from conformance.harness.pytorch import compat

KINDS = {"RNN": nn.RNN, "GRU": nn.GRU, "LSTM": nn.LSTM}
SIZES = ((64, 8), (256, 32))  # hidden size and batch
ROWS = {
    "shims": [(kind, *size, length) for size in SIZES for kind in KINDS for length in (8, 32, 128, 512)],
    "patches": [(kind, *size, 8) for size in SIZES for kind in ("GRU", "LSTM")],
    "stock": [("GRU", *SIZES[0], 32), ("GRU", *SIZES[1], 8), *(("LSTM", *size, 8) for size in SIZES)],  # it unrolls
}
INFERRED = [(kind, *size, layers) for size in SIZES for kind in KINDS for layers in (1, 2)]
LENGTHS = (8, 32, 128)
ROUNDS, STEP_SECONDS = 7, 2  # steps alternate for at least so many rounds, and so long


def route(name: str) -> AbstractContextManager[Any]:
    stack = ExitStack()
    stack.enter_context(shims.applied("all") if name == "shims" else compat.allow_rnn())
    if name == "patches":
        from torch.export import _patches

        stack.enter_context(_patches.register_gru_while_loop_decomposition())
        stack.enter_context(_patches.register_lstm_while_loop_decomposition())
    return stack


def training_step(model: Callable[..., Any], owner: nn.Module, x: torch.Tensor) -> Callable[[], None]:
    def step() -> None:
        owner.zero_grad()
        model(x)[0].sum().backward()

    return step


def peak_bytes(step: Callable[[], None]) -> int:
    """The most memory that PyTorch's allocator holds during a step, beyond what it held before."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        step()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def measure(kind: str, hidden: int, batch: int, length: int) -> tuple[object, ...]:
    """Seconds to compile a training step, and its time and memory over eager's."""
    torch.compiler.reset()
    with fresh_cache():
        rnn, x = KINDS[kind](hidden, hidden, num_layers=2), torch.randn(length, batch, hidden)
        compiled = training_step(torch.compile(rnn, fullgraph=True, dynamic=False), rnn, x)
        eager = training_step(rnn, rnn, x)
        try:
            compiling = seconds(compiled)
        except Exception as error:
            return f"fails: {describe(error).splitlines()[0][:70]}", "", ""
        compiling -= seconds(compiled)  # the first call also takes a step
        eager()
        ratios: list[float] = []
        until = time.monotonic() + STEP_SECONDS
        while len(ratios) < ROUNDS or time.monotonic() < until:
            ratios.append(seconds(compiled) / seconds(eager))
        rnn.zero_grad()
        ours = peak_bytes(compiled)
        rnn.zero_grad()
        return compiling, statistics.median(ratios), ours / peak_bytes(eager)


def cpu_seconds(model: Callable[..., Any], x: torch.Tensor, calls: int) -> float:
    started = time.thread_time()
    for _ in range(calls):
        model(x)
    return time.thread_time() - started


@torch.no_grad()
def inference_ratio(kind: str, hidden: int, batch: int, layers: int, length: int) -> float:
    torch.compiler.reset()
    rnn, x = KINDS[kind](hidden, hidden, num_layers=layers).eval(), torch.randn(length, batch, hidden)
    compiled = torch.compile(rnn, fullgraph=True, dynamic=False)
    torch.testing.assert_close(compiled(x), rnn(x))
    calls = max(1, round(0.005 / cpu_seconds(rnn, x, 1)))
    rounds = ROUNDS if calls == 1 else 4 * ROUNDS
    return statistics.median(cpu_seconds(compiled, x, calls) / cpu_seconds(rnn, x, calls) for _ in range(rounds))


def print_inference() -> None:
    print_head("Inference", "Hidden, batch", "Layers", *(f"Over eager's at length {length}" for length in LENGTHS))
    with route("shims"), config.patch(compile_threads=1):
        for kind, hidden, batch, layers in INFERRED:
            ratios = [inference_ratio(kind, hidden, batch, layers, length) for length in LENGTHS]
            print_row(kind, f"{hidden}, {batch}", layers, *ratios)


def print_training(routes: list[str]) -> None:
    print_head("Route", "RNN", "Hidden, batch", "Length", "Compile, s", "Step / eager", "Peak memory / eager")
    for name in routes:
        with route(name), config.patch(compile_threads=1):
            linear = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
            training_step(torch.compile(linear), linear, torch.ones(2, 3))()
            for kind, hidden, batch, length in ROWS[name]:
                print_row(name, kind, f"{hidden}, {batch}", length, *measure(kind, hidden, batch, length))


def main(tables: list[str]) -> None:
    if unknown := set(tables) - {"inference", *ROWS}:
        raise SystemExit(f"Unknown table {min(unknown)}. Choose from inference, {', '.join(ROWS)}.")
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, one thread")
    if "inference" in tables:
        print_inference()
    if routes := [name for name in tables if name in ROWS]:
        print_training(routes)


if __name__ == "__main__":
    main(sys.argv[1:] or ["inference", *ROWS])
