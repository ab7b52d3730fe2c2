"""MNN's CPU back end, from ONNX."""

import os
from typing import Any

from conformance import onnx_target


def _load(path: str) -> Any:
    # The converter's own library. Importing `MNN.tools`, as its command does, runs pip and contacts a log server.
    import _tools
    import numpy as np
    import onnx
    from MNN import expr, nn

    _tools.mnnconvert(["mnnconvert", "--framework", "ONNX", "--modelFile", path, "--MNNModel", f"{path}.mnn"])
    if not os.path.exists(f"{path}.mnn"):
        raise RuntimeError("the converter wrote no model")
    graph = onnx.load(path).graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value.name for value in graph.input if value.name not in constants]
    outputs = [value.name for value in graph.output]
    dtypes = [onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) for value in graph.output]
    module = nn.load_module_from_file(f"{path}.mnn", inputs, outputs, precision_mode=expr.PrecisionMode.High)

    def given(array: Any) -> Any:
        """A converted model takes and gives only float32 and int32."""
        dtype, code = (np.int32, expr.int) if array.dtype.kind in "iub" else (np.float32, expr.float)
        return expr.const(array.astype(dtype).ravel().tolist(), list(array.shape), expr.NCHW, code)

    def run(*arrays: Any) -> list[Any]:
        results = module.forward(list(map(given, arrays)))
        if len(results) != len(outputs):
            raise RuntimeError("the module gave no results")
        plain = [expr.convert(result, expr.NCHW) for result in results]
        return [
            np.array(each.read()).reshape(each.shape).astype(dtype) for each, dtype in zip(plain, dtypes, strict=True)
        ]

    return run


target = onnx_target("mnn", _load, dtypes=["f32", "f16"], requires=["mnn"], extra="mnn")
