"""Small instances of networks from other people's packages, which the tox environment `models` installs."""

import torch
from torch.export import Dim


def stanza():
    """Packed, stacked and bidirectional, with dropout."""
    from stanza.models.common.packed_lstm import PackedLSTM

    model = PackedLSTM(8, 6, 2, batch_first=True, dropout=0.3, bidirectional=True, pad=True)
    return model, (torch.randn(3, 5, 8), torch.tensor([5, 4, 2])), ({1: Dim("length")}, None)


def rsl_rl():
    """Streaming: one step a call, with the state in an attribute."""
    from rsl_rl.modules.rnn import RNN

    return RNN(6, 8, type="gru"), (torch.randn(3, 6),)


def demucs():
    """Convolutional and recurrent: a U-Net around an LSTM."""
    from denoiser.demucs import Demucs

    return Demucs(hidden=4, depth=2, resample=1), (torch.randn(2, 1, 100),)


def geometric():
    """A list of tensors as its argument, and a dynamic batch."""
    from torch_geometric.nn import JumpingKnowledge

    nodes = {0: Dim("nodes")}
    return JumpingKnowledge("lstm", 4, 3), ([torch.randn(5, 4) for _ in range(3)],), ([nodes] * 3,)


def ncps():
    """A loop that is written by hand, with its state passed in and out."""
    from ncps.torch import CfC

    return CfC(4, 8, backbone_units=8), {"input": torch.randn(2, 3, 4), "hx": torch.zeros(2, 8)}


def silero():
    """Trained, scripted and streaming."""
    from silero_vad import load_silero_vad

    return load_silero_vad(), (torch.randn(1, 512) / 10, 16000)
