"""One call of each ATen RNN operator: its case, with the function that makes its `Sample`."""

from collections.abc import Callable
from typing import Any

from conformance.harness.cases.axes import KINDS
from conformance.harness.cases.case import Case
from conformance.harness.cases.config import CELL_KINDS, Config
from conformance.meta.samples import cells, gpu_libraries, layers, packing
from conformance.meta.samples.base import Sample

_PUBLIC = {"tanh": "rnn_tanh", "relu": "rnn_relu", "gru": "gru", "lstm": "lstm", "lstmp": "lstm"}
_GATED = ("gru", "lstm")
_LIBRARIES = {"cudnn": "_cudnn_rnn", "miopen": "miopen_rnn"}
_FLATTEN = "_cudnn_rnn_flatten_weight"
Sampler = Callable[..., Sample]


def _stack(kind: str, **options: Any) -> Config:
    """Two bidirectional layers. All sizes differ, and none is 0 or 1, which symbolic shapes treat apart."""
    return Config(kind, bidirectional=True, layers=2, **options)


def _case(name: str, operator: str, sampler: Sampler, config: Config | None = None, **options: Any) -> Case:
    """An operator without a config has no RNN type. It reads only the shape of its input from the default one."""
    own: dict[str, Any] = {"module": "operator", "gradients": "backward" in name, "dropout": None, "sampler": None}
    if config is None:
        own |= dict.fromkeys(["type", "direction", "layers", "state", "bias", "hidden_size"])
    elif "cell" in name:
        own |= dict.fromkeys(["direction", "layers", "length", "batch_first"])
    elif operator == _FLATTEN:
        own |= dict.fromkeys(["length", "batch", "batched", "state", "input"])
    if config is None or operator.endswith(".data"):
        own["input"] = "packed"
    case = Case(name, arguments={"operator": operator, "sampler": sampler, **options}, own_axes=own)
    return case.but(config=config) if config else case


OPERATORS = [
    *(_case(f"dense-{kind}", f"{_PUBLIC[kind]}.input", layers.stack, _stack(kind, batch_first=True)) for kind in KINDS),
    *(_case(f"packed-{kind}", f"{_PUBLIC[kind]}.data", layers.stack, _stack(kind)) for kind in KINDS),
    *(_case(f"cell-{kind}", f"{_PUBLIC[kind]}_cell", cells.cell, Config(kind)) for kind in CELL_KINDS),
    _case("pack", "_pack_padded_sequence", packing.pack),
    _case("pack-backward", "_pack_padded_sequence_backward", packing.pack_backward),
    _case("pad", "_pad_packed_sequence", packing.pad),
    _case("onednn", "mkldnn_rnn_layer", layers.onednn, Config("lstm")),
    _case("onednn-backward", "mkldnn_rnn_layer_backward", layers.onednn_backward, Config("lstm")),
    *(_case(f"fused-{kind}-cell", f"_thnn_fused_{kind}_cell", cells.fused, Config(kind)) for kind in _GATED),
    _case("fused-lstm-cell-no-bias", "_thnn_fused_lstm_cell", cells.fused, Config("lstm", bias=False)),
    _case("fused-lstm-cell-backward", "_thnn_fused_lstm_cell_backward_impl", cells.fused_backward, Config("lstm")),
    _case("fused-gru-cell-backward", "_thnn_fused_gru_cell_backward", cells.fused_backward, Config("gru")),
    *(
        _case(
            f"differentiable-{kind}-cell-backward",
            f"_thnn_differentiable_{kind}_cell_backward",
            cells.differentiable_backward,
            Config(kind),
        )
        for kind in _GATED
    ),
    *(_case(f"cudnn-flatten-weight-{kind}", _FLATTEN, gpu_libraries.flatten_weight, _stack(kind)) for kind in KINDS),
    _case("cudnn-flatten-weight-no-bias", _FLATTEN, gpu_libraries.flatten_weight, _stack("lstmp", bias=False)),
    *(
        _case(
            library + suffix + layout,
            name + suffix.replace("-", "_"),
            sampler,
            _stack("lstm", batch_first=bool(layout)),
        )
        for suffix, sampler in (("", gpu_libraries.forward), ("-backward", gpu_libraries.backward))
        for library, name in _LIBRARIES.items()
        for layout in ("", "-batch-first")
    ),
    _case("cudnn-unflattened", "_cudnn_rnn", gpu_libraries.forward, _stack("gru"), flattened=False),
    *(
        _case(f"quantized-{kind}-{form}", f"quantized_{kind}.{form}", layers.quantized, _stack(kind, batch_first=first))
        for kind in _GATED
        for form, first in (("input", True), ("data", False))
    ),
]
