"""Python loops over the first axis of `x`, which is [length, batch, 3]: those that must roll, and traps."""

import collections
import contextvars
import decimal
import enum
import itertools
import random

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

ROLLS, TRAPS, LOG = {}, {}, []


class Neuron(nn.Module):
    def forward(self, row):
        self.potential = self.potential * 0.5 + row
        return self.potential.tanh()


class Neurons(Neuron):
    """From its loop on, only `super()` reads `self`."""

    def forward(self, x):
        self.potential, spikes = 0.0, []
        for t in range(x.shape[0]):
            spikes.append(super().forward(x[t]))
        return torch.stack(spikes)


class Looping(nn.Module):
    def __init__(self, program):
        super().__init__()
        self.program = program
        self.lstm, self.gru = nn.LSTMCell(3, 3), nn.GRUCell(3, 3)
        self.layers = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)])
        self.norm, self.table, self.rnn = nn.LayerNorm(3), nn.Parameter(torch.randn(300, 3)), nn.GRU(3, 3)
        self.calls, self.state, self.neurons = 0, None, Neurons()

    def step(self, row, h):
        return torch.tanh(row + self.layers[0](h))

    def forward(self, x):
        return self.program(self, x, x.new_zeros(x.shape[1], 3))


def rolls(program):
    ROLLS[program.__name__] = program
    return program


def trap(reason):
    """Words of the reason for which an export is refused."""

    def register(program):
        TRAPS[program.__name__] = program, reason
        return program

    return register


@rolls
def state_from_none(m, x, h):
    state, outputs = None, []
    for t in range(x.size(0)):
        state = m.lstm(x[t], state)
        outputs.append(state[0])
    return torch.stack(outputs), state[1]


@rolls
def start_and_previous_row(m, x, h):
    outputs = [x[0]]
    for t in range(1, len(x)):
        outputs.append(m.step(x[t] - x[t - 1], outputs[-1]))
    return torch.stack(outputs, dim=1)


@rolls
def previous_row_wraps(m, x, h):
    for t in range(x.shape[0]):
        h = m.step(x[t - 1] + x[-t - 1] + x.mean(0) + m.table[t], h)
    return h


@rolls
def with_a_step(m, x, h):
    outputs = []
    for t in range(0, x.shape[0], 2):
        h = m.step(x[t], h)
        outputs.append(h)
    return torch.stack(outputs)


@rolls
def counting_down(m, x, h):
    outputs = []
    for t in range(x.shape[0] - 1, -1, -1):
        h = m.step(x[t], h)
        outputs.insert(0, h)
    return torch.stack(outputs)


@rolls
def reversed_afterwards(m, x, h):
    outputs = []
    for row in reversed(x.unbind(0)):
        h = m.step(row, h)
        outputs += [h]
    both = torch.stack(outputs[::-1]) + torch.stack(list(reversed(outputs)))
    outputs.reverse()
    return both + torch.stack(outputs), outputs[0], outputs[-1]


@rolls
def writes_rows(m, x, h):
    out = x.new_zeros(x.shape[1], x.shape[0], 3)
    for t in reversed(range(x.shape[0])):
        h = m.gru(x[t], h)
        out[:, t, :] = h
    return out


@rolls
def reads_its_rows(m, x, h):
    states = x.new_zeros(x.shape[0] + 1, x.shape[1], 3)
    for t, row in enumerate(x):
        states[t + 1] = m.step(row, states[t].clone())
    return states[1:]


@rolls
def running_sums(m, x, h):
    total, other = 0, torch.zeros_like(h)
    for row in x:
        h = m.step(row, h)
        total = total + h.sum()
        other += h
    return total, other


@rolls
def resets_by_a_mask(m, x, h):
    outputs = []
    for t, (row, done) in enumerate(zip(x, x[..., :1] > 0.8, strict=True), 1):
        h = m.norm(m.step(row, h * ~done)) / t
        outputs.append(h.unsqueeze(1))
    return torch.cat(outputs, dim=1)


@rolls
def split_and_chunk(m, x, h):
    outputs, x = [], x.transpose(0, 1)
    for one, other in zip(x.split(1, dim=1), torch.chunk(x, x.size(1), 1), strict=False):
        h = m.step((one * other).squeeze(1), h)
        outputs.append(h)
    return torch.cat(outputs, -1), sum(outputs) / len(outputs)


@rolls
def slices_into_a_layer(m, x, h):
    outputs, state = [], None
    for t in range(x.shape[0]):
        output, state = m.rnn(x[t : t + 1], state)
        outputs.append(output)
    return torch.cat(outputs)


@rolls
def layers_in_a_list(m, x, h):
    states, outputs = [h] * 2, []
    for row in x.unbind():
        for at, layer in enumerate(m.layers):
            row = states[at] = torch.tanh(layer(row) + states[at])
        outputs.append(row)
    return torch.stack(outputs), torch.stack(states)


@rolls
def state_in_an_attribute_and_a_dict(m, x, h):
    m.state, kept = None, {"h": h}
    for row in x:
        m.state = row if m.state is None else m.step(row, m.state)
        kept["h"] = kept["h"] * 0.5 + m.state
    m.state, last = None, m.state
    return last, kept["h"]


@rolls
def first_turn_differs(m, x, h):
    for t in range(x.shape[0]):
        h = x[t] if t == 0 else m.step(x[t - 1], h)
    return h


@rolls
def two_turns_back(m, x, h):
    older = h
    for row in x:
        older, h = h, m.step(row, h) - older * 0.5
    return older, h


@rolls
def index_in_a_mask(m, x, h):
    lengths = (x[0, :, :1] > 0).long() * 3 + 1
    for t in range(x.shape[0]):
        h = torch.where(lengths > t, m.step(x[t] * 0.9**t, h), h)
    return h


@rolls
def two_loops(m, x, h):
    first, second = [], []
    for row in x:
        h = m.step(row, h)
        first.append(h)
    for row in first:
        h = m.step(row, h.detach())
        second.append(h)
    return torch.stack([h, *[]] + second)  # noqa: RUF005


@rolls
def no_state(m, x, h):
    outputs = []
    add = outputs.append
    for t in range(x.shape[0]):
        add(m.layers[1](x[t]))
    return torch.stack(outputs)


@rolls
def broadcast_state_and_feedback(m, x, h):
    h, token, done, tokens = torch.zeros(1, 3), x[0].argmax(-1), h[:, 0] > 1, []
    for _ in range(x.shape[0]):
        h = m.step(nn.functional.embedding(token, m.table) + x[0], h)
        token = h.argmax(-1)
        done = done | (token == 0)
        tokens.append(token)
    return h, done, torch.stack(tokens, 1)


@rolls
def clamped_index(m, x, h):
    for t in range(len(x)):
        h = m.step(x[max(t - 2, 0)] + m.table[min(t, 3)], h)
    return h * len(range(4, x.shape[0]))


@rolls
def index_in_a_comprehension(m, x, h):
    states = [h, h + 1]
    for t in range(len(x)):
        states = [torch.tanh(layer(x[t]) + state) for layer, state in zip(m.layers, states, strict=True)]
    return torch.stack(states)


@rolls
def writes_slices(m, x, h):
    out = x.new_zeros(x.shape[1], x.shape[0], 3)
    for t in range(len(x)):
        h = m.step(x[t], h)
        out[:, t : t + 1] = h[:, None]
    return out


@rolls
def lists_joined_by_plus(m, x, h):
    outputs, backwards = [], [h + 1]
    for row in x:
        h = m.step(row, h)
        older, outputs, backwards = backwards, outputs + [h * 2], [row * 2] + backwards  # noqa: RUF005
        h = h + older[0]
    return torch.stack(outputs), torch.stack(backwards)


@rolls
def state_behind_super(m, x, h):
    spikes = m.neurons(x)
    del m.neurons.potential
    return spikes


@rolls
def gradient_arrives_late(m, x, h):
    position, speed, push = h, h + 1, h + 2
    for row in x:
        position, speed, push = position + speed, speed + push, m.layers[0](row)
    return position, push


@rolls
def frozen_loop(m, x, h):
    with torch.no_grad():
        y = m.layers[1](x)
        for row in y:
            h = m.step(row, h)
    return h + y[0] + m.layers[1](x[0])


@rolls
def asks_for_types(m, x, h):
    outputs, steps = [], range(len(x))
    for t in steps:
        h = h + x[t] * (type(t) is int)
        outputs.append(h)
    answers = type(outputs) is list, type(x.unbind()) in (list, tuple)
    return torch.stack(outputs) * all(answers) * isinstance(steps, range)


@rolls
def either_direction(m, x, h):
    results = []
    for direction in (1, -1):
        outputs = []
        for t in range(len(x))[::direction]:
            h = m.step(x[t], h)
            outputs.append(h[None])
        results.append(torch.cat(outputs[::direction]))
    return results


@rolls
def calls_itself_first(m, x, h):
    if h.shape[-1] > x.shape[-1]:
        return x
    for row in x * m(x[..., :1]):
        h = m.step(row, h)
    return h


Pair = collections.namedtuple("Pair", "h c")


@rolls
def named_state_and_a_constant(m, x, h):
    state = Pair(h, h + 1)
    for row in x:
        state = state._replace(h=m.step(row, state.h) * torch.tensor([1.0, 0.5, 2.0], dtype=row.dtype) + state.c)
    return state.h


@trap("another turn made")
def state_out_of_sight(m, x, h):
    state, outputs = contextvars.ContextVar("state"), []
    state.set(h)
    for row in x:
        state.set(state.get() * 0.5 + row)
        outputs.append(state.get())
    return torch.stack(outputs)


@trap("`clock` is not a tensor")
def counter_that_c_keeps(m, x, h):
    clock = decimal.Decimal(0)
    for row in x:
        clock += 1
        h = h + row * float(clock)
    return h


@trap("`first` is not a tensor")
def functions_take_turns(m, x, h):
    first, second = torch.sin, torch.cos
    for row in x:
        h, first, second = first(h + row), second, first
    return h


Phase = enum.Enum("Phase", "A B C D E")


@trap("`phase._value_` is not a tensor")
def counter_in_an_enum(m, x, h):
    phase = Phase.A
    for row in x:
        h, phase = h * 0.5 + (-row if phase is Phase.E else row), Phase(phase.value % 5 + 1)
    return h


@trap("written in place")
def view_written_after_a_graph_break(m, x, h):
    y = x + 1
    for row in y:
        h = row
    torch._dynamo.graph_break()
    y.mul_(2)
    return h + 1


@trap("written in place")
def shared_only_in_the_first_turns(m, x, h):
    outputs = []
    for t in range(len(x)):
        outputs.append(h := m.step(x[t], h))
        h = h + 1 if t > 1 else h
    h.mul_(2)
    return torch.stack(outputs)


@trap("its index decides")
def loop_up_to_the_index(m, x, h):
    for t in range(len(x)):
        for earlier in range(t):
            h = h * 0.5 + x[earlier]
    return h


@trap("other than in a `for`")
def list_as_a_pytree(m, x, h):
    outputs = []
    for row in x:
        outputs.append(row * 2)
    return torch.stack(tree_map_only(torch.Tensor, torch.tanh, outputs))


@trap("detach_")
def detaches_in_place(m, x, h):
    for row in x:
        h = m.step(row, h).detach_() + row
    return h


@trap("written in place")
def data_written_afterwards(m, x, h):
    outputs = []
    for row in x:
        h = h + row
        outputs.append(h)
    h.data.mul_(2)
    return torch.stack(outputs)


@trap("takes a gradient")
def gradient_inside(m, x, h):
    y = m.layers[0](x)
    for row in y:
        h = h * 0.5 + row
    return torch.autograd.grad(h.sum(), y)[0]


@trap("ends early")
def iterator_taken_up_again(m, x, h):
    rows = enumerate(x)
    for _, row in rows:
        h = h + row
        break
    for _, row in rows:
        h = h * 0.5 + row
    return h


@trap("`outputs[2]` comes or goes")
def growing_tuple(m, x, h):
    outputs = ()
    for row in x:
        outputs += (row * 2,)
    return torch.stack(outputs)


@trap("holds a `scan`")
def dynamic_loop_inside(m, x, h):
    for row in x:
        for each in row:
            h = h * 0.5 + each
    return h


@trap("`older` is not a tensor")
def list_kept_from_before_a_plus(m, x, h):
    outputs = [h]
    for row in x:
        older, outputs = outputs, outputs + [row]  # noqa: RUF005
    return torch.stack(older)


@trap("64 bits")
def whole_power_of_the_index(m, x, h):
    for t in range(len(x)):
        h = h + x[t] * (1 / 2**t)
    return h


@trap("`marked.turns` is not a tensor")
def counter_on_a_tensor(m, x, h):
    marked = h + 1
    marked.turns = 0
    for row in x:
        marked.turns += 1
        h = h + row * marked.turns
    return h


@trap("`scales` is not a tensor")
def order_of_a_dict(m, x, h):
    scales = {"a": 1.0, "b": 2.0, "c": 3.0}
    for row in x:
        key = next(iter(scales))
        scales[key] = scales.pop(key)
        h = h + row * scales[key]
    return h


@trap("`later` is not a tensor")
def index_read_later_by_a_generator(m, x, h):
    t = 0
    later = (x[t] for _ in range(2))
    for t in range(len(x)):
        h = h + x[t]
    return h + sum(later)


@trap("its index decides")
def branch_on_the_index(m, x, h):
    for t in range(x.shape[0]):
        h = m.step(x[t], -h if t % 7 == 6 else h)
    return h


@trap("its index decides")
def late_branch_backwards(m, x, h):
    for t in reversed(range(x.shape[0])):
        h = m.step(x[t], h if t < 7 else -h)
    return h


@trap("its index decides")
def late_break(m, x, h):
    for t, row in enumerate(x):
        if t > 6:
            break
        h = m.step(row, h)
    return h


@trap("ends early")
def early_break(m, x, h):
    for t, row in enumerate(x):
        h = m.step(row, h)
        if t == 1:
            break
    return h


@trap("its index decides")
def index_as_a_key(m, x, h):
    for t in range(x.shape[0]):
        h = m.step(x[t], h) * {7: 2.0}.get(t, 1.0) * len(str(t))
    return h


@trap("`scale` is not a tensor")
def python_counter(m, x, h):
    scale = 1.0
    for row in x:
        h, scale = m.step(row * scale, h), scale * 0.9
    return h


@trap("calls` is not a tensor")
def counter_in_an_attribute(m, x, h):
    m.calls = 0
    for row in x:
        m.calls += 1
        h = m.step(row, -h if m.calls > 7 else h)
    return h


@trap("is not a tensor")
def counter_in_a_closure(m, x, h):
    count = 0

    def bump():
        nonlocal count
        count += 1

    for row in x:
        bump()
        h = m.step(row, h)
    return h * count


@trap("is not a tensor")
def counter_in_an_iterator(m, x, h):
    numbers = itertools.count()
    for row in x:
        h = m.step(row, h) + next(numbers)
    return h


@trap("counts in a tensor")
def counter_in_a_tensor(m, x, h):
    count = torch.tensor(0)
    for row in x:
        count = count + 1
        h = m.step(row, h) * count.item()
    return h


def _log():
    LOG.append(0)


@trap("")
def effect_on_a_global(m, x, h):
    LOG.clear()
    for row in x:
        _log()
        h = m.step(row, h)
    return h * len(LOG)


@trap("is not a tensor")
def python_random_numbers(m, x, h):
    for row in x:
        h = m.step(row, h) + (random.random() > 2)
    return h


@trap("random numbers")
def dropout(m, x, h):
    for row in x:
        h = m.step(row, h) + 0 * nn.functional.dropout(row, 0.5)
    return h


@trap("`t` is not a tensor")
def index_used_afterwards(m, x, h):
    for t in range(x.shape[0]):
        h = m.step(x[t], h)
    return h * t


@trap("shape or dtype of `h`")
def growing_state(m, x, h):
    for row in x:
        h = torch.cat([h, row])
    return h


@trap("shape of a tensor depends")
def all_rows_so_far(m, x, h):
    for t in range(x.shape[0]):
        h = h + x[: t + 1].mean(0)
    return h


@trap("")
def window_past_the_end(m, x, h):
    for t in range(x.shape[0]):
        h = h + x[t : t + 2].sum(0)
    return h


@trap("growing list")
def length_of_its_list(m, x, h):
    outputs = []
    for row in x:
        outputs.append(row * len(outputs))
    return torch.stack(outputs)


@trap("writes in place")
def one_tensor_appended_again(m, x, h):
    outputs = []
    for row in x:
        h += row
        outputs.append(h)
    return torch.stack(outputs)


@trap("written in place")
def last_item_written_afterwards(m, x, h):
    outputs = []
    for row in x:
        h = h + row
        outputs.append(h)
    h.mul_(2)
    return torch.stack(outputs)


@trap("written in place")
def view_written_afterwards(m, x, h):
    y = x + 1
    for t in range(y.shape[0]):
        h = y[t]
    y.mul_(2)
    return h + 1


@trap("same tensor")
def swaps(m, x, h):
    other = h + 1
    for _ in range(x.shape[0]):
        h, other = other, h
    return h + 0


@trap("other than in a `for`")
def comprehension(m, x, h):
    return torch.stack([m.step(row, h) for row in x.unbind()]) if h is not None else None


@trap("grad_enabled")
def part_without_gradients(m, x, h):
    for row in x:
        with torch.no_grad():
            gate = h.sigmoid()
        h = m.step(row * gate, h)
    return h


@trap("")
def returns_its_list(m, x, h):
    outputs = []
    for row in x:
        h = m.step(row, h)
        outputs.append(h)
    return outputs
