"""Whole networks."""

import torch

from conformance.kit import (
    Case,
    Config,
    Need,
    Oracle,
    Tier,
    cases,
    check_gradients,
    check_result,
    check_values,
    leaves,
    with_grad,
)
from conformance.rnn import networks
from conformance.rnn.networks import FEATURES, VOCABULARY


def inference(model, kind, **config):
    """The config is that of the network's first RNN, and of the input that it gets."""
    return Case(config=Config(kind, **{"given_state": False, **config}), own_axes={"model": model})


def both(case):
    return [case, case.but(name="training", needs=Need.GRADIENTS)]


SPEAKER = inference("speaker-encoder", "lstm", batch_first=True, length=2, hidden_size=12)


def check(case, target, model, draw):
    if Need.GRADIENTS in case.needs:
        check_gradients(case, target, case.prepare(model), draw)
    else:
        check_values(target, case.prepare(model), draw(), draw())


@cases([SPEAKER.but(reach=Tier.VARIANT), both(SPEAKER)[1]], needs=Need.PYTHON)
def test_speaker_encoder(case, target):
    """A speaker encoder that flattens its weights in `forward` runs, and every parameter gets its gradient."""
    check(case, target, networks.SpeakerEncoder(), lambda: (case.randn(5, 2, FEATURES),))


@cases([SPEAKER.but(reach=Tier.NATIVE)], needs=Need.PYTHON, axes={"autocast": True})
def test_speaker_encoder_autocast(case, target):
    """The speaker encoder also runs under bfloat16 autocast."""
    example, judged = ((case.randn(5, 2, FEATURES),) for _ in range(2))
    check_values(
        target, case.prepare(networks.SpeakerEncoder(autocast=True)), example, judged, precision=torch.bfloat16
    )


@cases(
    both(inference("tagger", "lstm", bidirectional=True, batch_first=True, length=4, hidden_size=10)),
    axes={"input": "packed"},
)
def test_tagger(case, target):
    """A tagger over packed sentences follows each batch's own lengths."""
    lengths = [[2, 4, 1, 3, 3], [4, 1, 2, 4, 3]]
    check(case, target, networks.Tagger(4), lambda: (case.randint(VOCABULARY, 5, 4), torch.tensor(lengths.pop())))


@cases(both(inference("language-model", "lstm", layers=2, given_state=True, input_size=10, hidden_size=10)))
def test_language_model(case, target):
    """A language model with tied embeddings gives its logits and states, and sums the tied weight's gradients."""

    def draw():
        return (case.randint(VOCABULARY, 3, 5), case.randn(2, 5, 10), case.randn(2, 5, 10))

    check(case, target, networks.LanguageModel(), draw)


@cases(both(inference("attention-decoder", "gru", batch_first=True, hidden_size=10)))
def test_attention_decoder(case, target):
    """An encoder's states feed a decoder cell that attends to them in a loop."""

    def draw():
        inputs = (case.randn(5, 3, FEATURES), case.randn(5, 2, FEATURES))
        return with_grad(inputs) if Need.GRADIENTS in case.needs else inputs

    check(case, target, networks.AttentionDecoder(), draw)


@cases(both(inference("recogniser", "lstm", bidirectional=True, input_size=6, hidden_size=9)))
def test_recogniser(case, target):
    """A convolution's permuted output feeds a bidirectional LSTM."""
    check(case, target, networks.Recogniser(), lambda: (case.randn(5, 1, 4, 6),))


@cases([inference("detector", "gru", layers=2, batch_first=True, given_state=True, length=2, hidden_size=10)])
def test_detector(case, target):
    """A streaming detector stays right over many chunks with its state fed back."""
    model, state = case.prepare(networks.Detector()), case.randn(2, 5, 10)
    oracle = Oracle(model)
    built = target.build(model, (case.randn(5, 8), case.randn(2, 5, 10)))
    for chunk in range(10):
        samples = case.randn(5, 8)
        truth = oracle(samples, state)
        results = built(samples, state)
        check_result(results, truth, f"chunk {chunk + 1}")
        state = leaves(results)[1]
