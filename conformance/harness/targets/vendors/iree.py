"""IREE's CPU back end, from ONNX."""

from typing import Any

from conformance import onnx_target


def _load(path: str) -> Any:
    import onnx
    from iree import compiler, runtime
    from iree.compiler.tools.import_onnx import __main__ as importer

    model = onnx.load(path)
    model.graph.name = "main"  # IREE names its function after the graph, and keeps some names for itself
    onnx.save(model, f"{path}.onnx")
    importer.main(importer.parse_arguments([f"{path}.onnx", "-o", f"{path}.mlir"]))
    flags = ["--iree-llvmcpu-target-cpu=host", "--iree-input-demote-f64-to-f32=false"]
    binary = compiler.compile_file(f"{path}.mlir", target_backends=["llvm-cpu"], extra_args=flags)
    module = runtime.load_vm_flatbuffer(binary, driver="local-sync")
    function = module[model.graph.name]

    def run(*arrays: Any) -> list[Any]:
        results = function(*arrays)
        return [result.to_host() for result in (results if isinstance(results, tuple | list) else [results])]

    return run


target = onnx_target("iree", _load, requires=["iree-base-compiler", "iree-base-runtime"], extra="iree")
