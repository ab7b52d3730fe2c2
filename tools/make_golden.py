"""Writes fixtures/golden.json. The results come from ONNX Runtime's own LSTM, GRU and RNN kernels.

ONNX has no projection, so that vector comes from eager PyTorch in float64. The oracle has no part in either.
These vectors have distinct weights in each gate, which most of the onnx package's node cases lack.
"""

import json

import onnxruntime
import torch

from conformance.harness.cases.case import Case
from conformance.harness.cases.config import Config
from conformance.harness.core.values import leaves
from conformance.harness.system.files import FIXTURES, write_atomically
from conformance.harness.targets.routes.builtin import BUILTIN

SIZES = "t4-b2-i1-h3"
SOURCES = {
    **{f"{kind}-bi-l2-f32-{SIZES}": "onnx-legacy" for kind in ("tanh", "relu", "gru", "lstm")},
    f"lstmp-bi-l2-f64-{SIZES}-p2": "eager",
}


def vector(label: str, route: str) -> dict[str, object]:
    case = Case(config=Config.parse(label), id=label)
    model = case.model()
    inputs = tuple((16 * tensor).round() / 16 for tensor in case.inputs())
    for weight in model.parameters():
        weight.copy_((32 * weight).round() / 16)
    eager = route == "eager"
    return {
        "config": label,
        "source": f"torch {torch.__version__}" if eager else f"onnxruntime {onnxruntime.__version__}",
        "tolerance": 1e-12 if eager else 1e-5,
        "weights": {name.removeprefix("rnn."): weight.tolist() for name, weight in model.named_parameters()},
        "inputs": [tensor.tolist() for tensor in inputs],
        "results": [tensor.tolist() for tensor in leaves(BUILTIN[route].build(model, inputs)(*inputs))],
    }


if __name__ == "__main__":
    with torch.no_grad():
        lines = [json.dumps(vector(label, route)) for label, route in SOURCES.items()]
    write_atomically(FIXTURES / "golden.json", '{"vectors": [\n' + ",\n".join(lines) + "\n]}\n")
