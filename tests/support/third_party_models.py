"""Small instances of networks from other people's packages, which the tox environment `models` installs."""

import sys
from unittest import mock

import torch
from torch.export import Dim

DYNAMIC = Dim.DYNAMIC
# PyPI's build links CUDA. These networks are plain Python, and need none of its compiled code.
sys.modules.setdefault("torchaudio._extension", mock.MagicMock(_IS_TORCHAUDIO_EXT_AVAILABLE=False))


def stanza():
    """Packed, stacked and bidirectional, with dropout."""
    from stanza.models.common.packed_lstm import PackedLSTM

    model = PackedLSTM(8, 6, 2, batch_first=True, dropout=0.3, bidirectional=True, pad=True)
    return model, (torch.randn(3, 5, 8), torch.tensor([5, 4, 2])), ({1: Dim("length")}, None)


def tacotron_encoder():
    """Packed, behind convolutions."""
    from torchaudio.models.tacotron2 import _Encoder

    inputs = torch.randn(3, 4, 5), torch.tensor([5, 4, 2])
    return _Encoder(4, 1, 3), inputs, ({0: DYNAMIC, 2: DYNAMIC}, {0: DYNAMIC})


def rsl_rl():
    """Streaming: one step a call, with the state in an attribute."""
    from rsl_rl.modules.rnn import RNN

    return RNN(6, 8, type="gru"), (torch.randn(3, 6),), ({0: DYNAMIC},)


def demucs():
    """Convolutional and recurrent: a U-Net around an LSTM."""
    from denoiser.demucs import Demucs

    return Demucs(hidden=4, depth=2, resample=1), (torch.randn(2, 1, 100),), ({0: DYNAMIC},)


def hybrid_demucs():
    """It cuts an input of more than 200 steps into frames."""
    from torchaudio.models._hdemucs import _BLSTM

    return _BLSTM(4, skip=True), (torch.randn(2, 4, 5),), ({0: DYNAMIC, 2: DYNAMIC},)


def deepspeech():
    """A bidirectional relu RNN."""
    from torchaudio.models import DeepSpeech

    return DeepSpeech(4, n_hidden=6, n_class=5), (torch.randn(2, 1, 5, 4),), ({0: DYNAMIC, 2: DYNAMIC},)


def openunmix():
    """A bidirectional LSTM between reshapes of the batch and the length."""
    from openunmix.model import OpenUnmix

    model = OpenUnmix(nb_bins=5, nb_channels=1, hidden_size=6, nb_layers=2)
    return model, (torch.rand(2, 1, 5, 4),), ({0: DYNAMIC, 3: DYNAMIC},)


def geometric():
    """A list of tensors as its argument, and a dynamic batch."""
    from torch_geometric.nn import JumpingKnowledge

    nodes = {0: Dim("nodes")}
    return JumpingKnowledge("lstm", 4, 3), ([torch.randn(5, 4) for _ in range(3)],), ([nodes] * 3,)


def ncps():
    """A loop that is written by hand, with its state passed in and out."""
    from ncps.torch import CfC

    inputs = {"input": torch.randn(2, 3, 4), "hx": torch.zeros(2, 8)}
    return CfC(4, 8, backbone_units=8), inputs, {"input": {0: DYNAMIC, 1: DYNAMIC}, "hx": {0: DYNAMIC}}


def ligru():
    """A loop in a helper, over gates that are computed before it."""
    from speechbrain.nnet.RNN import LiGRU

    return LiGRU(5, (2, 4, 3)), (torch.randn(2, 4, 3),), ({0: DYNAMIC, 1: DYNAMIC},)


def torchrl():
    """A loop over the steps around one over the layers."""
    from torchrl.modules import LSTM

    return LSTM(3, 5, num_layers=2, batch_first=True), (torch.randn(2, 4, 3),), ({0: DYNAMIC, 1: DYNAMIC},)


def transducer():
    """A LayerNorm LSTM by hand, which streams by passing its state in and out."""
    from torchaudio.models.rnnt import _CustomLSTM

    inputs = torch.randn(4, 2, 3), [torch.zeros(2, 5), torch.zeros(2, 5)]
    return _CustomLSTM(3, 5, layer_norm=True), inputs, ({0: DYNAMIC, 1: DYNAMIC}, [{0: DYNAMIC}] * 2)


def silero():
    """Trained, scripted and streaming. torch.export takes no scripted module."""
    from silero_vad import load_silero_vad

    return load_silero_vad(), (torch.randn(1, 512) / 10, 16000)
