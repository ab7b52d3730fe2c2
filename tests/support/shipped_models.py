"""Models whose sizes or state are hard to put in a file. Each function is what `--model` takes."""

import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from conformance.harness.pytorch.compat import scan, while_loop
from tests.support.own_models import Around, x


def with_length(forward, length=Dim.DYNAMIC, **parts):
    return Around(forward, **parts or {"rnn": nn.GRU(4, 5)}), (x(4, 2, 4),), (({0: length},),)


def scanned():
    def forward(self, steps):
        def step(h, row):
            h = self.cell(row, h)
            return h, {"h": h.clone()}

        return scan(step, steps.new_zeros(steps.shape[1], 5), steps)[1]["h"]

    return with_length(forward, cell=nn.GRUCell(4, 5))


def repeated():
    def forward(self, steps):
        start = torch.zeros((), dtype=torch.int64), steps.mean(0)
        return while_loop(lambda count, h: count < 3, lambda count, h: (count + 1, self.cell(h, h)), start)[1]

    return with_length(forward, cell=nn.GRUCell(4, 4))


def stepped():
    def forward(self, steps):
        h = steps.new_zeros(steps.shape[1], 5)
        for t in range(steps.shape[0]):
            h = self.cell(steps[t], h)
        return h

    return with_length(forward, cell=nn.GRUCell(4, 5))


def measured(length=Dim.DYNAMIC):
    def forward(self, steps):
        count = len(steps)
        return self.rnn(steps.flip(0) if count % 2 else steps)[0] * count

    return with_length(forward, length)


def measured_and_auto():
    return measured(Dim.AUTO)


def halved_when_long(length=Dim.DYNAMIC):
    def forward(self, steps):
        frames = steps[::2]
        if frames.shape[0] > 10:
            frames = frames / 2
        return self.rnn(frames)[0]

    return with_length(forward, length)


def halved_within_its_bounds():
    return halved_when_long(Dim("length", min=3, max=99))


def doubled_alone():
    def forward(self, steps):
        if steps.shape[1] == 1:
            steps = 2 * steps
        return self.rnn(steps)[0]

    return Around(forward, rnn=nn.GRU(4, 5)), (x(),), (({1: Dim("batch")},),)


def last_state():
    return with_length(lambda self, steps: self.rnn(steps)[1])


def packing():
    def forward(self, steps, lengths):
        return pad_packed_sequence(self.rnn(pack_padded_sequence(steps, lengths, enforce_sorted=False))[0])[0]

    batch = Dim("batch")
    shapes = {0: Dim("length"), 1: batch}, {0: batch}
    return Around(forward, rnn=nn.GRU(4, 5)), (x(4, 3, 4), torch.tensor([2, 4, 3])), (shapes,)


def oddly_named():
    def forward(self, features):
        mean = self.rnn(*features.values())[0]
        return {"mean\n'": mean, "sample": mean + torch.randn_like(mean)}

    return Around(forward, rnn=nn.GRU(4, 5)), (({"{x}\nraise SystemExit #\x1b[31m": x()},), {})


class Buffered(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.h, self.calls = nn.GRU(4, 5), nn.Buffer(torch.full((1, 2, 5), 0.5)), 0

    def forward(self, chunk):
        output, h = self.rnn(chunk, self.h.clone())
        self.h.copy_(h.detach())
        self.calls += 1
        return output


def buffered():
    return Buffered(), (x(),), ({0: Dim("length")},)


class Forgetful(Buffered):
    def forward(self, chunk):
        if self.calls % 100 == 99:
            self.h.zero_()
        return super().forward(chunk)


def forgetful():
    return Forgetful(), (x(),)


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.state = nn.LSTM(4, 5), None

    def forward(self, chunk):
        output, state = self.rnn(chunk, self.state)
        self.state = tuple(part.detach() for part in state)
        return output


def streaming():
    return Streaming(), (x(),), ({0: Dim("length"), 1: Dim("batch")},)


class Restarting(Streaming):
    """It starts again for another batch, and its output changes with a count in a buffer and with a large batch."""

    def __init__(self):
        super().__init__()
        self.calls = nn.Buffer(torch.zeros(()))

    def forward(self, chunk):
        if self.state is not None and self.state[0].shape[1] != chunk.shape[1]:
            self.state = None
        return super().forward(chunk / 2 if chunk.shape[1] > 3 else chunk) * self.calls.add_(1)


def restarting():
    return Restarting(), (x(2, 1, 4),), ({1: Dim.DYNAMIC},)


def warming_up():
    def forward(self, steps):
        self.counts["calls"] += 1
        return self.rnn(steps)[0] * (1 + (self.counts["calls"] > 100))

    return Around(forward, rnn=nn.GRU(4, 5), counts={"calls": 0}), (x(),)


def resetting():
    def forward(self, steps, done):
        assert steps.isfinite().all()
        if done.any():
            steps = steps * ~done[:, None]
        return self.rnn(steps)[0]

    return Around(forward, rnn=nn.GRU(4, 5)), (x(3, 2, 4), torch.zeros(2, dtype=torch.bool))


def branching_on(test):
    def forward(self, steps):
        return self.rnn(steps / 2 if test(steps) else steps)[0]

    return Around(forward, rnn=nn.GRU(4, 5)), (x(4, 2, 4),), (({0: Dim("length", max=30), 1: Dim("batch", max=9)},),)


def halved_when_long_and_wide():
    return branching_on(lambda steps: steps.shape[0] > 20 and steps.shape[1] > 4)


def halved_by_len():
    return branching_on(lambda steps: 10 < len(steps) < 13)


def halved_when_large():
    return branching_on(lambda steps: steps.shape[0] * steps.shape[1] > 200)


def halved_when_huge():
    def forward(self, frames):
        return self.cell(frames.mean(0) / 2 if frames.shape[0] > 5000 else frames.mean(0))

    return with_length(forward, cell=nn.GRUCell(4, 5))


def with_a_table():
    def forward(self, steps):
        assert steps.shape[0] < 9000
        return self.rnn(steps + self.table[: steps.shape[0]])[0]

    return with_length(forward, rnn=nn.GRU(4, 5), table=x(20, 1, 4))


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.total = nn.GRU(4, 5), torch.zeros(())

    def forward(self, steps):
        self.total = self.total + steps.sum()
        return self.rnn(steps)[0] + self.total


def scripted():
    return torch.jit.script(Summing()), (x(),)
