"""What an ONNX file means: onnx's reference evaluator, with our equations in its recurrent nodes.

ValueError says that the file and its inputs have no meaning. NotImplementedError says nothing about the file.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

_BFLOAT16 = 16  # onnx.TensorProto's code


def load_in_evaluator(path: str) -> Callable[..., list[np.ndarray]]:
    try:
        import onnx
        from onnx.inliner import inline_local_functions
        from onnx.reference import ReferenceEvaluator

        from conformance.harness.runner.execution.evaluator_nodes import REPLACEMENTS

        model = onnx.load(path)
        # The evaluator hands replacements on to subgraphs, but not to functions.
        model = inline_local_functions(model) if model.functions else model
        evaluator = ReferenceEvaluator(model, new_ops=REPLACEMENTS)
    except Exception as error:
        raise NotImplementedError(f"the evaluator cannot load the file: {error}") from error
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        if len(arrays) != len(inputs):
            raise ValueError(f"the graph takes {len(inputs)} inputs, not {len(arrays)}")
        feeds = {value.name: _as_declared(value, array) for value, array in zip(inputs, arrays, strict=True)}
        try:
            with np.errstate(all="ignore"):
                return [np.array(result) for result in evaluator.run(None, feeds)]
        except Exception as error:
            raise _explained(error) from error

    return run


def _as_declared(value: Any, array: np.ndarray) -> np.ndarray:
    from onnx.helper import tensor_dtype_to_np_dtype

    if not value.type.HasField("tensor_type"):
        raise NotImplementedError(f"the evaluator takes only tensors, and {value.name} is none")
    declared = value.type.tensor_type
    dtype = tensor_dtype_to_np_dtype(declared.elem_type)
    if array.dtype != dtype:
        if array.dtype.name == "bfloat16" and declared.elem_type == _BFLOAT16:
            raise NotImplementedError("this onnx has no bfloat16 arithmetic")
        raise ValueError(f"input {value.name} has dtype {array.dtype}, but the graph declares {dtype}")
    sizes = [axis.dim_value if axis.HasField("dim_value") else None for axis in declared.shape.dim]
    fits = len(sizes) == array.ndim and all(size in (None, got) for size, got in zip(sizes, array.shape, strict=True))
    if declared.HasField("shape") and not fits:
        raise ValueError(f"input {value.name} has shape {array.shape}, but the graph declares {tuple(sizes)}")
    return array


def _explained(error: BaseException) -> Exception:
    """The evaluator wraps most errors in a TypeError. NumPy tells of shapes that do not fit by these two."""
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, ValueError | IndexError):
        return ValueError(str(error))
    return NotImplementedError(f"the evaluator cannot run the file: {error}")
