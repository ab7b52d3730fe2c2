"""tract, from either ONNX exporter."""

from typing import Any

from conformance import onnx_target


def _load(path: str) -> Any:
    import tract

    model = tract.onnx().load(path).into_model().into_runnable()
    return lambda *arrays: [value.to_numpy() for value in model.run(list(arrays))]


_NEEDS: dict[str, Any] = {"requires": ["tract"], "extra": "tract", "preload": ["tract"]}
dynamo = onnx_target("tract", _load, **_NEEDS)
legacy = onnx_target("tract-legacy", _load, exporter="legacy", **_NEEDS)
