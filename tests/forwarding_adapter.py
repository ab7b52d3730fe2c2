"""An adapter that imports only a factory from the suite, as `repro` needs."""

from conformance import compile_target

target = compile_target("forwards", lambda graph, example_inputs: graph.forward)
