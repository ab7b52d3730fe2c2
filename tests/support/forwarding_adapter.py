"""Adapters that import only a factory from the suite, as `repro` needs."""

from conformance import compile_target

target = compile_target("forwards", lambda graph, example_inputs: graph.forward)


def doubles_gradients(graph, example_inputs):
    return lambda *tensors: [2 * result - result.detach() for result in graph(*tensors)]


doubles = compile_target("doubles", doubles_gradients)
