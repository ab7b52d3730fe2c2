"""Arrays in files. Nothing is unpickled, and no file may point to another."""

from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper

from conformance.harness.system.files import MAX_BYTES


def write_tensor(file: Path, array: np.ndarray, name: str, remark: str = "") -> None:
    file.parent.mkdir(exist_ok=True)
    tensor = numpy_helper.from_array(array, name)
    if remark:
        tensor.doc_string = remark
    file.write_bytes(tensor.SerializeToString())


def read_tensor(file: Path) -> np.ndarray:
    """From `.npy`, or else a TensorProto. Raises a ValueError that names the file and the cause."""
    try:
        if not file.is_file():
            raise ValueError("it is not a regular file")
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
        # A map is checked against the file's size before any memory is taken.
        array = np.lib.format.open_memmap(file, "r") if file.suffix == ".npy" else _from_proto(file.read_bytes())
        if array.dtype.kind not in "fiub" and array.dtype.name != "bfloat16":
            raise ValueError(f"it holds {array.dtype}, and not numbers")
        return np.array(array, array.dtype.newbyteorder("=") if array.dtype.kind in "fiu" else None)
    except Exception as error:  # the parsers raise many kinds
        raise ValueError(f"{'/'.join(file.parts[-3:])} cannot be read: {error or type(error).__name__}") from None


def _from_proto(data: bytes) -> np.ndarray:
    tensor = TensorProto.FromString(data)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise ValueError("its data is in another file")
    return numpy_helper.to_array(tensor)
