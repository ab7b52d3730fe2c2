"""One call of each ATen RNN operator. Each function takes a case and gives a `Sample`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from conformance.harness.results.outcome import skip
from conformance.harness.spec.case import Case
from conformance.harness.spec.config import KINDS, Config
from conformance.harness.spec.layers import make_cell

aten = torch.ops.aten
# A stack of two bidirectional layers. All sizes differ, and none is 0 or 1, which symbolic shapes treat apart.
T, B, INPUT, H, LAYERS, STATES = 3, 5, 7, 11, 2, 4
LENGTHS, BATCH_SIZES = [3, 3, 2, 1, 1], [5, 3, 2]
STACK: dict[str, Any] = {"layers": LAYERS, "bidirectional": True}
CUDNN_LSTM = MIOPEN_LSTM = ONEDNN_LSTM = 2


@dataclass(frozen=True)
class Sample:
    operator: Any
    arguments: tuple[Any, ...]
    #: The documented shape of each result, where the real kernel cannot run here. None stands for an opaque buffer.
    documented: list[tuple[int, ...] | None] | None = None
    #: Results whose size depends on data, or is known only to the real kernel. A fake one may leave it open.
    open_sizes: tuple[int, ...] = ()
    #: Sizes that a fake kernel has no reason to fix.
    symbolic: tuple[int, ...] = (T, B)


def _operator(name: str) -> Any:
    packet, _, overload = name.partition(".")
    try:
        return getattr(getattr(aten, packet), overload or "default")
    except AttributeError as error:
        raise skip(f"this torch has no aten.{name}") from error


def _on_cpu(case: Case) -> Case:
    return case.but(device="cpu")


def _weights(module: nn.Module) -> list[Tensor]:
    return [weight.detach() for weight in module.parameters()]


def _state(case: Case, kind: str, *leading: int) -> Any:
    widths = Config(kind).state_sizes
    return [case.randn(*leading, width) for width in widths] if len(widths) == 2 else case.randn(*leading, H)


def _name(kind: str) -> str:
    return {"tanh": "rnn_tanh", "relu": "rnn_relu", "lstmp": "lstm"}.get(kind, kind)


def dense(kind: str, case: Case) -> Sample:
    tensors = (case.randn(B, T, INPUT), _state(case, kind, STATES, B), _weights(case.rnn(kind=kind, **STACK)))
    return Sample(_operator(f"{_name(kind)}.input"), (*tensors, True, LAYERS, 0.0, False, True, True))


def packed(kind: str, case: Case) -> Sample:
    data = (case.randn(sum(LENGTHS), INPUT), torch.tensor(BATCH_SIZES))
    tensors = (*data, _state(case, kind, STATES, B), _weights(case.rnn(kind=kind, **STACK)))
    return Sample(
        _operator(f"{_name(kind)}.data"), (*tensors, True, LAYERS, 0.0, False, True), symbolic=(sum(LENGTHS),)
    )


def cell(kind: str, case: Case) -> Sample:
    weights = _weights(case.prepare(make_cell(Config(kind))))
    return Sample(_operator(f"{_name(kind)}_cell"), (case.randn(B, INPUT), _state(case, kind, B), *weights))


def pack(case: Case) -> Sample:
    arguments = (case.randn(T, B, INPUT), torch.tensor(LENGTHS), False)
    return Sample(_operator("_pack_padded_sequence"), arguments, open_sizes=(0, 1))


def pack_backward(case: Case) -> Sample:
    arguments = (case.randn(sum(LENGTHS), INPUT), [T, B, INPUT], torch.tensor(BATCH_SIZES), False)
    return Sample(_operator("_pack_padded_sequence_backward"), arguments, symbolic=(sum(LENGTHS),))


def pad(case: Case) -> Sample:
    arguments = (case.randn(sum(LENGTHS), INPUT), torch.tensor(BATCH_SIZES), False, 0.0, T)
    return Sample(_operator("_pad_packed_sequence"), arguments, open_sizes=(0, 1), symbolic=(sum(LENGTHS),))


def onednn(case: Case) -> Sample:
    if not torch.backends.mkldnn.is_available():
        raise skip("this torch was built without oneDNN")
    case = _on_cpu(case)
    tensors = (case.randn(T, B, INPUT), *_weights(case.rnn(kind="lstm")), *_state(case, "lstm", B))
    arguments: tuple[Any, ...] = (*tensors, False, [], ONEDNN_LSTM, H, 1, True, False, False, True)
    return Sample(_operator("mkldnn_rnn_layer"), arguments, open_sizes=(3,))


def onednn_backward(case: Case) -> Sample:
    forward = onednn(case)
    *results, workspace = forward.operator(*forward.arguments)
    options: tuple[Any, ...] = (False, ONEDNN_LSTM, H, 1, True, True, False, [], False)
    arguments = (*forward.arguments[:7], *results, *map(torch.ones_like, results), *options, workspace)
    return Sample(_operator("mkldnn_rnn_layer_backward"), arguments)


def _needs_gpu(case: Case, name: str, arguments: tuple[Any, ...], shapes: list[Any], **options: Any) -> Sample:
    library_is_here = ("miopen" not in name) if torch.version.hip is None else ("cudnn" not in name)
    real = case.device.startswith("cuda") and library_is_here
    return Sample(_operator(name), arguments, None if real else shapes, **options)


def _cell_gates(case: Case, gates: int) -> tuple[Tensor, ...]:
    width = gates * H
    return (case.randn(B, width), case.randn(B, width), case.randn(B, H), case.randn(width), case.randn(width))


def fused_lstm_cell(case: Case) -> Sample:
    return _needs_gpu(case, "_thnn_fused_lstm_cell", _cell_gates(case, 4), [(B, H), (B, H), (B, 4 * H)])


def fused_lstm_cell_backward(case: Case) -> Sample:
    arguments = (*(case.randn(B, H) for _ in range(4)), case.randn(B, 4 * H), True)
    return _needs_gpu(case, "_thnn_fused_lstm_cell_backward_impl", arguments, [(B, 4 * H), (B, H), (4 * H,)])


def fused_gru_cell(case: Case) -> Sample:
    return _needs_gpu(case, "_thnn_fused_gru_cell", _cell_gates(case, 3), [(B, H), (B, 5 * H)])


def fused_gru_cell_backward(case: Case) -> Sample:
    shapes = [(B, 3 * H), (B, 3 * H), (B, H), (3 * H,), (3 * H,)]
    return _needs_gpu(case, "_thnn_fused_gru_cell_backward", (case.randn(B, H), case.randn(B, 5 * H), True), shapes)


def differentiable_lstm_cell_backward(case: Case) -> Sample:
    from_input, from_hidden, c, *biases = _cell_gates(case, 4)
    arguments = (case.randn(B, H), case.randn(B, H), from_input, from_hidden, *biases, c, case.randn(B, H))
    return Sample(_operator("_thnn_differentiable_lstm_cell_backward"), arguments)


def differentiable_gru_cell_backward(case: Case) -> Sample:
    return Sample(_operator("_thnn_differentiable_gru_cell_backward"), (case.randn(B, H), *_cell_gates(case, 3)))


def cudnn_flatten_weight(kind: str, case: Case) -> Sample:
    """cuDNN's buffer holds every weight and both biases, one after another."""
    weights = _weights(case.rnn(kind=kind, **STACK))
    mode = {"relu": 0, "tanh": 1, "gru": 3}.get(kind, CUDNN_LSTM)
    projection = Config.projection if kind == "lstmp" else 0
    arguments = (weights, len(weights) // STATES, INPUT, mode, H, projection, LAYERS, False, True)
    return _needs_gpu(case, "_cudnn_rnn_flatten_weight", arguments, [(sum(w.numel() for w in weights),)])


def _gpu_library(library: str, case: Case) -> tuple[Sample, tuple[Any, ...]]:
    """A forward call of cuDNN or MIOpen, and the arguments that its backward call repeats."""
    x, (h, c), weights = (
        case.randn(T, B, INPUT),
        _state(case, "lstm", STATES, B),
        _weights(case.rnn(kind="lstm", **STACK)),
    )
    flat = torch.cat([weight.flatten() for weight in weights])
    sizes = (CUDNN_LSTM, H, 0) if library == "_cudnn" else (MIOPEN_LSTM, H)
    options: tuple[Any, ...] = (*sizes, LAYERS, False, 0.0, True, True, [], None)
    arguments = (x, weights, 4, *([flat] if library == "_cudnn" else []), h, c, *options)
    shapes = [(T, B, 2 * H), (STATES, B, H), (STATES, B, H), None, tuple(flat.shape)]
    return _needs_gpu(case, f"{library}_rnn", arguments, shapes, open_sizes=(3,)), (x, weights, flat, h, c, options)


def gpu_forward(library: str, case: Case) -> Sample:
    return _gpu_library(library, case)[0]


def gpu_backward(library: str, case: Case) -> Sample:
    forward, (x, weights, flat, h, c, options) = _gpu_library(library, case)
    if forward.documented:
        output, reserve = case.randn(T, B, 2 * H), torch.zeros(64, dtype=torch.uint8, device=case.device)
    else:
        output, _, _, reserve, flat = forward.operator(*forward.arguments)
    cotangents = map(torch.ones_like, (output, h, c))
    arguments = (x, weights, 4, flat, h, c, output, *cotangents, *options, reserve, [True] * 4)
    return _needs_gpu(case, f"{library}_rnn_backward", arguments, [tuple(t.shape) for t in (x, h, c, *weights)])


def quantized(kind: str, overload: str, case: Case) -> Sample:
    try:
        from torch.ao.quantization import quantize_dynamic
    except ImportError as error:
        raise skip("this torch has no torch.ao.quantization.quantize_dynamic") from error
    if torch.backends.quantized.engine == "none":
        raise skip("this torch has no quantized engine")
    case = _on_cpu(case)
    module = quantize_dynamic(nn.Sequential(case.rnn(kind=kind, **STACK)), {nn.GRU, nn.LSTM}, dtype=torch.qint8)[0]
    like = (dense if overload == "input" else packed)(kind, case)
    position = 2 if overload == "input" else 3
    weights = [holder.param for holder in module._all_weight_values]
    arguments = (*like.arguments[:position], weights, *like.arguments[position + 1 :])
    operator = _operator(f"quantized_{kind}.{overload}")
    if kind == "lstm":
        operator = partial(operator, dtype=torch.qint8, use_dynamic=True)
    return Sample(operator, arguments, symbolic=like.symbolic)


_PLAIN = (
    *(pack, pack_backward, pad, onednn, onednn_backward),
    *(fused_lstm_cell, fused_lstm_cell_backward, fused_gru_cell, fused_gru_cell_backward),
    *(differentiable_lstm_cell_backward, differentiable_gru_cell_backward),
)
SAMPLES: dict[str, Callable[[Case], Sample]] = {
    **{f"{family.__name__}_{kind}": partial(family, kind) for family in (dense, packed) for kind in KINDS},
    **{f"cell_{kind}": partial(cell, kind) for kind in KINDS[:4]},
    **{sample.__name__: sample for sample in _PLAIN},
    **{f"cudnn_flatten_weight_{kind}": partial(cudnn_flatten_weight, kind) for kind in KINDS},
    **{library.strip("_"): partial(gpu_forward, library) for library in ("_cudnn", "miopen")},
    **{f"{library.strip('_')}_backward": partial(gpu_backward, library) for library in ("_cudnn", "miopen")},
    **{
        f"quantized_{kind}_{overload}": partial(quantized, kind, overload)
        for kind in ("gru", "lstm")
        for overload in ("input", "data")
    },
}
