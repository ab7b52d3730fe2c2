"""Inference of a small float32 RNN in one C++ loop, which Inductor's compiler builds once for all sizes.

Eager's kernels spend as long on setting up, or on dispatching each step's operators, as on the arithmetic. That leaves
no time for `torch.compile`'s own cost of a call. This loop has one thread, so a larger layer is left to them.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import is_concrete_int

#: The most values in a layer's two matrices, which are transposed at each call, and the largest batch.
MAX_WEIGHTS, MAX_BATCH = 2**16, 16
_GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}

_SOURCE = r"""
#include <torch/csrc/inductor/cpp_prefix.h>
#include <vector>

using Vec = at::vec::Vectorized<float>;
constexpr int64_t LANES = Vec::size(), PANEL = 2 * LANES;

// Zeros, aligned to a vector.
struct Floats {
  std::vector<Vec> vectors;
  explicit Floats(int64_t count) : vectors(count / LANES, Vec(0)) {}
  float& operator[](int64_t at) const { return ((float*)vectors.data())[at]; }
};

// A weight, transposed in panels of PANEL columns, so that a product reads it in order.
struct Linear {
  int64_t depth, width;
  Floats panels, bias;

  Linear(const float* weight, const float* given_bias, int64_t rows, int64_t depth)
      : depth(depth), width((rows + PANEL - 1) / PANEL * PANEL), panels(width * depth), bias(width) {
    for (int64_t row = 0; row < rows; row += PANEL)
      at::vec::transpose_mxn<float>(
          weight + row * depth, depth, &panels[row * depth], PANEL, std::min(PANEL, rows - row), depth);
    if (given_bias) std::copy_n(given_bias, rows, &bias[0]);
  }

  template <int ROWS>
  void tile(const float* x, float* y, int64_t column) const {
    Vec left[ROWS], right[ROWS];
    for (int r = 0; r < ROWS; r++) left[r] = Vec::loadu(&bias[column]), right[r] = Vec::loadu(&bias[column + LANES]);
    const float* panel = &panels[column * depth];
    for (int64_t k = 0; k < depth; k++, panel += PANEL)
      for (int r = 0; r < ROWS; r++) {
        left[r] = fmadd(Vec(x[r * depth + k]), Vec::loadu(panel), left[r]);
        right[r] = fmadd(Vec(x[r * depth + k]), Vec::loadu(panel + LANES), right[r]);
      }
    y += column;
    for (int r = 0; r < ROWS; r++) left[r].store(y + r * width), right[r].store(y + r * width + LANES);
  }

  void apply(const float* x, float* y, int64_t batch) const {
    for (int64_t column = 0, b; column < width; column += PANEL) {
      for (b = 0; b + 4 <= batch; b += 4) tile<4>(x + b * depth, y + b * width, column);
      for (; b < batch; b++) tile<1>(x + b * depth, y + b * width, column);
    }
  }
};

static inline Vec sigmoid(Vec x) { return (Vec(1) + x.neg().exp()).reciprocal(); }

// tanh, at a fraction of `Vec::tanh`'s cost. Near 0, where the difference loses digits, it is the Taylor series.
static inline Vec squash(Vec x) {
  const Vec s = x * x, one(1);
  Vec series(62.f / 2835);
  for (float term : {-17.f / 315, 2.f / 15, -1.f / 3, 1.f}) series = fmadd(series, s, Vec(term));
  return Vec::blendv(one - Vec(2) / (one + (x + x).exp()), x * series, s < Vec(0.0625f));
}

// One direction of one layer. `h` and `c` hold the states of all, and become the final ones.
extern "C" void kernel(
    const float* x, float* output, float* h, float* c,
    const float* w_ih, const float* w_hh, const float* b_ih, const float* b_hh,
    int64_t gates, int64_t relu, int64_t has_biases, int64_t length, int64_t batch, int64_t features, int64_t hidden,
    int64_t directions, int64_t index) {
  const Linear input(w_ih, has_biases ? b_ih : nullptr, gates * hidden, features);
  const Linear recurrent(w_hh, has_biases ? b_hh : nullptr, gates * hidden, hidden);
  Floats from_x(batch * input.width), from_h(batch * input.width);
  const int64_t reverse = index % directions;
  h += index * batch * hidden, c += index * batch * hidden;
  for (int64_t step = 0; step < length; step++) {
    const int64_t t = reverse ? length - 1 - step : step;
    input.apply(x + t * batch * features, &from_x[0], batch);
    recurrent.apply(h, &from_h[0], batch);
    for (int64_t b = 0; b < batch; b++)
      for (int64_t unit = 0; unit < hidden; unit += LANES) {
        const int64_t count = std::min(LANES, hidden - unit), at = b * hidden + unit;
        auto part = [&](const Floats& sums, int gate) {
          return Vec::loadu(&sums[b * input.width + gate * hidden + unit], count);
        };
        auto opened = [&](int gate) { return sigmoid(part(from_x, gate) + part(from_h, gate)); };
        Vec next;
        if (gates == 4) {
          Vec cell = opened(1) * Vec::loadu(c + at, count) + opened(0) * squash(part(from_x, 2) + part(from_h, 2));
          cell.store(c + at, count);
          next = opened(3) * squash(cell);
        } else if (gates == 3) {
          Vec candidate = squash(part(from_x, 2) + opened(0) * part(from_h, 2));
          next = candidate + opened(1) * (Vec::loadu(h + at, count) - candidate);
        } else {
          next = part(from_x, 0) + part(from_h, 0);
          next = relu ? maximum(next, Vec(0)) : squash(next);
        }
        next.store(h + at, count);
        next.store(output + ((t * batch + b) * directions + reverse) * hidden + unit, count);
      }
  }
}
"""


@cache
def _kernel() -> Any:
    from torch._inductor.codecache import CppPythonBindingsCodeCache

    types = ["const float*", *["float*"] * 3, *["const float*"] * 4, *["int64_t"] * 9]
    return CppPythonBindingsCodeCache.load_pybinding(types, _SOURCE)


def is_small(name: str, x: Tensor, params: Sequence[Tensor], has_biases: bool, layers: int, ways: int) -> bool:
    """Whether the loop serves, but for the batch size. It checks nothing itself, so each weight must have its size."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    if x.dtype != torch.float32 or not all(map(is_concrete_int, (x.shape[2], *params[1].shape))):
        return False
    hidden = int(params[1].shape[1])
    rows, widths = _GATES[name] * hidden, [int(x.shape[2])] * ways + [ways * hidden] * (ways * (layers - 1))
    sizes = [size for width in widths for size in [(rows, width), (rows, hidden), *[(rows,)] * (2 * has_biases)]]
    fits = [weight.shape for weight in params] == sizes
    return fits and rows * (max(widths) + hidden) <= MAX_WEIGHTS and bool(pick_vec_isa())


def run_small(
    name: str, x: Tensor, state: Sequence[Tensor], params: Sequence[Tensor], has_biases: bool, layers: int, ways: int
) -> list[Tensor]:
    """The output and the final states. Every size has been checked, and no `state` means zeros."""
    kernel, (length, batch, features), hidden = _kernel(), x.shape, params[1].shape[1]
    gates, each = _GATES[name], 4 if has_biases else 2
    finals = [x.new_zeros(layers * ways, batch, hidden) for _ in range(2 if name == "lstm" else 1)]
    for final, given in zip(finals, state, strict=False):
        final.copy_(given)
    x, weights = x.contiguous(), [weight.contiguous() for weight in params]
    for first in range(0, layers * ways, ways):
        output = x.new_empty(length, batch, ways * hidden)
        for index in range(first, first + ways):
            own = weights[index * each : (index + 1) * each]
            sizes = gates, int(name == "rnn_relu"), int(has_biases), length, batch, features, hidden, ways, index
            kernel(x, output, finals[0], finals[-1], *own[:2], *own[-2:], *sizes)
        x, features = output, ways * hidden
    return [x, *finals]
