"""Vendors that have a right kernel for ATen's RNN operators, and leave the rest of a graph to PyTorch."""

from conformance import compile_target, export_target
from conformance.harness.targets.routes.kernel import KernelTarget
from examples.numpy_kernel import layer

RECEIVED = set()  # the names of the operators in every graph


def _with_a_kernel(graph):
    for module in (module for module in graph.modules() if hasattr(module, "graph")):
        calls = [node for node in module.graph.nodes if node.op in ("call_function", "call_method")]
        RECEIVED.update(str(getattr(node.target, "__name__", node.target)) for node in calls)
    return KernelTarget("kernel", layer).build(graph, ()).run


exported = export_target("exported", lambda program, example_inputs: _with_a_kernel(program.module()))
compiled = compile_target("compiled", lambda graph, example_inputs: _with_a_kernel(graph))
