"""Models as users write them. Each function is what `--model` takes."""

import os
import threading
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_packed_sequence


class Around(nn.Module):
    """`function(self, *inputs)` is its `forward`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def x(*shape):
    return torch.randn(shape or (3, 2, 4))


def bare():
    return nn.GRU(4, 5), x()


def resizable():
    return nn.GRU(4, 5), (x(),), ({0: Dim("length")},)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.drop = nn.Embedding(20, 4, padding_idx=0), nn.Dropout(0.5)
        self.rnn, self.tags = nn.LSTM(4, 5, bidirectional=True, batch_first=True), nn.Linear(10, 3)

    def forward(self, tokens, lengths, temperature=1.0):
        output, (h, _) = self.rnn(pack_padded_sequence(self.drop(self.words(tokens)), lengths, batch_first=True))
        logits = self.tags(pad_packed_sequence(output, batch_first=True)[0]) / temperature
        return {"logits": logits, "best": logits.argmax(-1), "extra": {"h": h, "loss": None}}


def tagger():
    tokens = torch.tensor([[3, 7, 9, 4], [5, 2, 8, 0], [6, 1, 0, 0]])
    batch = Dim("batch")
    shapes = {"tokens": {0: batch, 1: Dim("length", max=6)}, "lengths": {0: batch}, "temperature": None}
    return Tagger(), {"tokens": tokens, "lengths": torch.tensor([4, 3, 2]), "temperature": 2.0}, shapes


class Batch(NamedTuple):
    features: torch.Tensor
    state: tuple


@dataclass
class Decoded:
    output: torch.Tensor
    states: list


def nested():
    def forward(self, batch, options, *, scale):
        output, state = self.rnn(batch.features * options["gain"], batch.state)
        return Decoded(output * scale, list(state))

    batch = Batch(x(), (torch.zeros(1, 2, 5), torch.zeros(1, 2, 5)))
    options = OrderedDict(gain=torch.tensor(2.0), dtype=torch.float32)
    return Around(lambda self, batch, options: forward(self, batch, options, scale=3), rnn=nn.LSTM(4, 5)), (
        (batch, options),
        {},
    )


class Recogniser(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(3, 6, 4, stride=2), nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.3))
        self.rnn = nn.GRU(6, 5, num_layers=2, dropout=0.4)

    def forward(self, sound):
        features = nn.functional.dropout(self.front(sound), 0.1, self.training)
        return self.rnn(features.permute(2, 0, 1), torch.zeros(2, len(sound), 5))[0].log_softmax(-1)


def recogniser():
    return Recogniser(), (x(4, 3, 8),), ({2: 2 * Dim("frames", min=3, max=50)},)


def bias_before_a_norm():
    head = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4))
    return Around(lambda self, x: 3000 * self.head(self.rnn(x)[0].flatten(0, 1)), rnn=nn.GRU(4, 5), head=head), (x(),)


class Loop(nn.Module):
    def __init__(self):
        super().__init__()
        self.decay = nn.Parameter(torch.rand(4))

    def forward(self, steps):
        h, outputs = torch.zeros_like(steps[0]), []
        for step in steps.unbind(0):
            outputs.append(h := (self.decay * h + step).tanh())
        return torch.stack(outputs)


def loop():
    return Loop(), (x(),), ({0: Dim("length")},)


def streaming():
    def forward(self, chunk):
        output, h = self.rnn(chunk, self.h)
        self.h = h.detach()
        return output

    return Around(forward, rnn=nn.GRU(4, 5), h=None), (x(),)


def mixed():
    def forward(self, x):
        output = self.rnn(x.float())[0]
        return self.head(output.bfloat16()), output.double(), torch.fft.rfft(output)

    return Around(forward, rnn=nn.GRU(4, 6), head=nn.Linear(6, 3).bfloat16()), (x().half(),)


def packed_argument():
    return nn.LSTM(4, 5), (pack_sequence([x(3, 4), x(2, 4)]),)


def large_weights():
    rnn = nn.RNN(4, 16)
    rnn.weight_hh_l0.detach().mul_(4)
    return rnn, (x(40, 2, 4),)


def nearly_chaotic():
    rnn = nn.RNN(4, 32)
    rnn.weight_hh_l0.detach().mul_(8)
    return rnn, (x(24, 2, 4),)


def cancelling():
    """Magnifies rounding by much the same on any CPU, which a chaotic network does not."""
    rnn, other = nn.GRU(4, 16), nn.GRU(4, 16)
    other.load_state_dict({name: 1.0001 * weight for name, weight in rnn.state_dict().items()})
    return Around(lambda self, x: 1e4 * (self.rnn(x)[0] - self.other(x)[0]), rnn=rnn, other=other), (x(24, 2, 4),)


def masked():
    def forward(self, x, mask):
        return self.rnn(x)[0].masked_fill(~mask, -1e9)

    return Around(forward, rnn=nn.GRU(4, 5)), (x(), torch.tensor([True, True, False])[:, None, None])


def positive():
    return Around(lambda self, power: self.rnn(power.log())[0], rnn=nn.GRU(4, 5)), (torch.rand(3, 2, 4) + 0.1,)


def sampling():
    def forward(self, x):
        mean = self.rnn(x)[0]
        return {"mean": mean, "sample": mean + torch.randn_like(mean)}

    return Around(forward, rnn=nn.GRU(4, 5)), (x(),)


def only_float32():
    def forward(self, x):
        assert x.dtype == torch.float32, "float32 only"
        return self.rnn(x)

    return Around(forward, rnn=nn.GRU(4, 5), lock=threading.Lock()), (x(),)


def lazy_and_frozen():
    model = Around(lambda self, x: self.rnn(self.front(x)), front=nn.LazyLinear(3), rnn=nn.GRU(3, 5))
    model.rnn.requires_grad_(False)
    return model, [x()]


def branching():
    def forward(self, x):
        output = self.rnn(x)[0]
        return output if output.sum() > -1000 else -output

    return Around(forward, rnn=nn.GRU(4, 5)), (x(),)


class Three(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.LSTM(4, 6)
        self.middle = nn.ModuleDict({"rnn": nn.GRU(6, 16, num_layers=3, bidirectional=True)})
        self.decoder = nn.GRU(32, 5)

    def forward(self, x):
        return self.decoder(self.middle["rnn"](self.encoder(x)[0])[0])[0]


def three():
    return Three(), (x(),)


def local_class():
    class Local(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.GRU(4, 5, num_layers=2, dropout=0.5)

        def forward(self, x):
            return self.rnn(x)[0]

    return Local(), (x(),)


not_a_function = nn.GRU(4, 5)


def takes_arguments(size):
    return nn.GRU(4, size), x()


def raises():
    raise KeyError("no checkpoint")


def exits():
    os._exit(3)


def returns_nothing():
    pass


def returns_the_model():
    return nn.GRU(4, 5)


def swapped():
    return x(), nn.GRU(4, 5)


def no_tensor():
    return nn.GRU(4, 5), (3,)


def wrong_width():
    return nn.GRU(4, 5), (x(3, 2, 9),)


def bad_shapes():
    return nn.GRU(4, 5), (x(),), {"inptu": {0: Dim("length")}}


def returns_text():
    return Around(lambda self, x: str(self.rnn(x)), rnn=nn.GRU(4, 5)), (x(),)


def cannot_be_copied():
    class Unique(nn.GRU):
        def __deepcopy__(self, memo):
            raise NotImplementedError("one of a kind")

    return Unique(4, 5), (x(),)


def only_noise():
    return Around(lambda self, x: self.rnn(x + torch.randn_like(x)), rnn=nn.GRU(4, 5)), (x(),)
