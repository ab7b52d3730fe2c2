"""A small tagger, for: rnn-conformance try examples/tagger.py:make"""

import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(50, 8)
        self.rnn = nn.GRU(8, 16, num_layers=2, dropout=0.2, batch_first=True)
        self.tags = nn.Linear(16, 5)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.tags(self.rnn(self.words(tokens))[0])


def make() -> tuple:
    """The model, its inputs, and which of their sizes vary."""
    return Tagger(), (torch.randint(50, (3, 6)),), ({1: torch.export.Dim("length")},)
