"""ONNX Runtime's `quantize_dynamic` takes the products of an unrolled nn.RNN, and passes over a native RNN or GRU node.

It has no integer kernel for those. So their weights are stored in 8 bits, and a `DequantizeLinear` feeds the node.
"""

from contextlib import AbstractContextManager
from typing import Any

from conformance.shims.mechanism.importing import once_imported
from conformance.shims.mechanism.patching import entry, together

_WEIGHTS, _ROWS = [1, 2], 1


def _entries(registry: Any) -> AbstractContextManager[None]:
    class StoredWeights(registry.QuantOperatorBase):
        def quantize(self) -> None:
            quantizer, node = self.quantizer, self.node
            for place in _WEIGHTS:
                if (weight := quantizer.model.get_initializer(node.input[place])) is not None:
                    quantizer.quantize_weight(node, [place], quantizer.reduce_range, True, _ROWS)
                    quantizer.model.remove_initializer(weight)
            super().quantize()  # which dequantizes each input that is quantized

    return together(*(entry(registry.IntegerOpsRegistry, name, StoredWeights) for name in ("RNN", "GRU")))


def reaching_native_nodes() -> AbstractContextManager[None]:
    return once_imported("onnxruntime.quantization.registry", _entries)
