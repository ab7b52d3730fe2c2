"""ExecuTorch, from an exported program: on its portable kernels, and with the XNNPACK delegate."""

from typing import Any

from conformance import export_target
from conformance.evidence import Delegate, load_in_executorch


def _lower(program: Any, example_inputs: Any) -> Any:
    from executorch.exir import to_edge_transform_and_lower

    return load_in_executorch(to_edge_transform_and_lower(program))


def _partitioner(**options: Any) -> Any:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    return XnnpackPartitioner(**options)


_NEEDS: dict[str, Any] = {"requires": ["executorch"], "extra": "executorch"}
_xnnpack = Delegate(_partitioner)
target = export_target("executorch", _lower, **_NEEDS)
xnnpack = export_target("executorch-xnnpack", _xnnpack.lower, evidence=_xnnpack.evidence, **_NEEDS)
