"""Which modules of a model are its RNNs, from the operators that each runs itself, in ONNX's names or ATen's."""

import re
from collections import defaultdict
from collections.abc import Iterable

_RNN_OPERATOR = re.compile(r"(^|_)(lstm|gru|rnn)($|_)")
PRODUCTS = {"matmul", "gemm", "einsum", "linear", "addmm", "mm", "bmm"}
_ACTIVATIONS = {"tanh", "relu", "sigmoid"}


def rnn_modules(operators: Iterable[tuple[str | None, str]]) -> set[str]:
    """Of (module, operator) pairs, the modules with an RNN operator, or unrolled: with a product and an activation."""
    held: defaultdict[str, set[str]] = defaultdict(set)
    for module, operator in operators:
        if module is not None:
            held[module].add(operator.lower())
    return {
        module
        for module, names in held.items()
        if any(map(_RNN_OPERATOR.search, names)) or (names & PRODUCTS and names & _ACTIVATIONS)
    }


def is_a_step(operator: str) -> bool:
    """Whether it is a product or an activation."""
    return operator.lower() in PRODUCTS | _ACTIVATIONS


def on_indices(types: set[str]) -> bool:
    """Whether an operator on tensors of these types computes sizes, indices or masks. Quantized values are narrower."""
    return bool(types) and types <= {"int64", "int32", "bool"}
