"""ExecuTorch's portable kernels, from an exported program."""

from typing import Any

from conformance import export_target


def _lower(program: Any, example_inputs: Any) -> Any:
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    loaded = Runtime.get().load_program(to_edge_transform_and_lower(program).to_executorch().buffer)
    method = loaded.load_method("forward")
    return lambda *tensors, keep=loaded: method.execute([tensor.contiguous() for tensor in tensors])


target = export_target("executorch", _lower, requires=["executorch"], extra="executorch")
