"""Apache TVM's Relax, from an exported program. Its ONNX front end has no RNN operators."""

from typing import Any

from conformance import export_target


def _lower(program: Any, example_inputs: Any, target: str = "llvm") -> Any:
    import torch
    import tvm
    from tvm.relax.frontend.torch import from_exported_program

    machine = tvm.relax.VirtualMachine(tvm.compile(from_exported_program(program), target=target), tvm.cpu())

    def run(*tensors: Any) -> list[Any]:
        return [
            torch.from_dlpack(result)
            for result in machine["main"](
                *(tvm.runtime.from_dlpack(t.clone(memory_format=torch.contiguous_format)) for t in tensors)
            )
        ]

    return run


target = export_target("tvm", _lower, requires=["apache-tvm"], extra="tvm")
