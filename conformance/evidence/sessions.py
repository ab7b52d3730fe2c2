"""Making and calling a session of ONNX Runtime."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

CPU = "CPUExecutionProvider"
_BFLOAT16 = 16  # ONNX's code for the type
Run = Callable[..., list[np.ndarray]]


def load_in_onnx_runtime(path: str) -> Run:
    """The file on the CPU provider, as a function of arrays in graph order."""
    import onnxruntime

    return runner(onnxruntime.InferenceSession(path, one_thread(), providers=[CPU]))


def one_thread() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return options


def runner(session: Any) -> Run:
    names = [value.name for value in session.get_inputs()]

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        feeds = dict(zip(names, map(_to_ort_value, arrays), strict=True))
        return [_from_ort_value(value) for value in session.run_with_ort_values(None, feeds)]

    return run


def never_got(session: Any, provider: str) -> str | None:
    got = session.get_providers()
    if provider in got:
        return None
    return f"ONNX Runtime was asked for {provider}, but the session has only {', '.join(got)}"


def fell_back(session: Any, provider: str) -> str | None:
    got = session.get_providers()
    return None if provider in got else f"ONNX Runtime fell back from {provider} to {got[0]}"


def _to_ort_value(array: np.ndarray) -> Any:
    """NumPy has no bfloat16 of its own, so ONNX Runtime takes and gives that type only as raw memory."""
    from onnxruntime import OrtValue

    if array.dtype.name == "bfloat16":
        return OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), _BFLOAT16)
    return OrtValue.ortvalue_from_numpy(array)


def _from_ort_value(value: Any) -> np.ndarray:
    if value.data_type() != "tensor(bfloat16)":
        return value.numpy().copy()
    import ml_dtypes

    raw = ctypes.string_at(value.data_ptr(), 2 * int(np.prod(value.shape())))
    return np.frombuffer(raw, ml_dtypes.bfloat16).reshape(value.shape())
