# board.py
from pathlib import Path

import numpy
import onnxruntime

DTYPES = {1: "float32", 6: "int32", 7: "int64", 9: "bool", 10: "float16", 11: "float64"}


def read(file):
    """A corpus's tensors have only dims (field 1), data_type (2), name (8) and raw_data (9), in that order."""
    data, shape = iter(file.read_bytes()), []

    def number():
        byte = next(data)
        return byte if byte < 128 else byte - 128 + (number() << 7)

    while number() >> 3 == 1:
        shape.append(number())
    dtype, _ = DTYPES[number()], number()
    name = bytes(next(data) for _ in range(number())).decode()
    number(), number()
    return name, numpy.frombuffer(bytes(data), dtype).reshape(shape)


for model in Path("corpus").glob("*/model.onnx"):
    try:
        session = onnxruntime.InferenceSession(model)
        (Path("results") / model.parent.name).mkdir(parents=True)
        for number in range(len(list(model.parent.glob("test_data_set_*")))):
            name = f"{model.parent.name}/test_data_set_{number}"
            outputs = session.run(None, dict(map(read, Path("corpus", name).glob("input_*.pb"))))
            Path("results", name).mkdir()
            for place, output in enumerate(outputs):
                numpy.save(f"results/{name}/output_{place}.npy", output)
    except Exception as error:
        print(model.parent.name, error)
