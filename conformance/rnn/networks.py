"""Small whole networks, in the shapes that RNNs take in real programs."""

import torch
from torch import Tensor, nn

from conformance.harness.cases.packing import Pack, Unpack

FEATURES, VOCABULARY = 7, 13


class SpeakerBlock(nn.Module):
    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size, 12, batch_first=True)
        self.linear = nn.Linear(12, 9, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        self.lstm.flatten_parameters()
        return self.linear(self.lstm(x)[0])


class SpeakerEncoder(nn.Module):
    """Three blocks of LSTM and projection; the embedding is the last step, normalised."""

    output_names = ("embedding",)

    def __init__(self, autocast: bool = False) -> None:
        super().__init__()
        self.blocks = nn.Sequential(SpeakerBlock(FEATURES), SpeakerBlock(9), SpeakerBlock(9))
        self.autocast = autocast

    def forward(self, x: Tensor) -> Tensor:
        if self.autocast:
            with torch.autocast(x.device.type, dtype=torch.bfloat16):
                hidden = self.blocks(x)
        else:
            hidden = self.blocks(x)
        return nn.functional.normalize(hidden[:, -1].to(x.dtype), dim=1)


class Tagger(nn.Module):
    """A bidirectional LSTM over packed sentences, with a score for each tag of each word."""

    output_names = ("scores",)

    def __init__(self, length: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, FEATURES)
        self.pack, self.unpack = Pack(batch_first=True), Unpack(batch_first=True, total_length=length)
        self.lstm = nn.LSTM(FEATURES, 10, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(20, 6)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        packed, _ = self.lstm(self.pack(self.embedding(words), lengths))
        return self.tags(self.unpack(packed)[0])


class LanguageModel(nn.Module):
    """Two LSTM layers whose decoder shares the embedding's weight."""

    output_names = ("logits", "h_n", "c_n")

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 10)
        self.lstm = nn.LSTM(10, 10, num_layers=2)
        self.decoder = nn.Linear(10, VOCABULARY)
        self.decoder.weight = self.embedding.weight

    def forward(self, words: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        output, state = self.lstm(self.embedding(words), (h, c))
        return self.decoder(output), state


class AttentionDecoder(nn.Module):
    """A GRU encoder, and a cell that attends to its outputs at each step."""

    output_names = ("states", "attention")

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.GRU(FEATURES, 10, batch_first=True)
        self.query = nn.Linear(10, 10)
        self.cell = nn.GRUCell(FEATURES + 10, 10)

    def forward(self, source: Tensor, prompts: Tensor) -> tuple[Tensor, Tensor]:
        memory, final = self.encoder(source)
        h, states, attentions = final[0], [], []
        for prompt in prompts.unbind(1):
            attention = torch.bmm(memory, self.query(h).unsqueeze(2)).softmax(1)
            h = self.cell(torch.cat([prompt, (attention * memory).sum(1)], 1), h)
            states.append(h)
            attentions.append(attention)
        return torch.stack(states, 1), torch.cat(attentions, 2)


class Recogniser(nn.Module):
    """A convolution whose columns, permuted and so not contiguous, feed a bidirectional LSTM."""

    output_names = ("logits",)

    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(1, 3, kernel_size=3, stride=2, padding=1)
        self.lstm = nn.LSTM(6, 9, bidirectional=True)
        self.letters = nn.Linear(18, VOCABULARY)

    def forward(self, image: Tensor) -> Tensor:
        columns = self.convolution(image).relu().flatten(1, 2).permute(2, 0, 1)
        return self.letters(self.lstm(columns)[0])


class Detector(nn.Module):
    """A voice-activity detector that takes one chunk and its last state, and gives a score and the next state."""

    output_names = ("score", "state")

    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Conv1d(1, FEATURES, kernel_size=4, stride=4)
        self.gru = nn.GRU(FEATURES, 10, num_layers=2, batch_first=True)
        self.head = nn.Linear(10, 1)

    def forward(self, samples: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        output, state = self.gru(self.front(samples.unsqueeze(1)).abs().transpose(1, 2), state)
        return self.head(output).mean(1).sigmoid(), state
