"""Fault: a decomposed program that copies a state into a buffer, and also returns it, returns the buffer itself.
The next call then overwrites that result.

Cause: decomposing leaves one node as both the buffer's new value and a result, and `module()` takes every such result
for the buffer.
Fix: give the buffer a node of its own, unless the model did return its buffer.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram, exported_program
from torch.export.graph_signature import OutputKind, TensorArgument
from torch.fx import Node

from conformance.shims import Claim, Shim
from conformance.shims.mechanism.patching import attribute

_WRITTEN = (OutputKind.BUFFER_MUTATION, OutputKind.USER_INPUT_MUTATION)


def _outputs(program: ExportedProgram, *kinds: OutputKind) -> dict[int, Any]:
    ends = program.graph_module.graph.find_nodes(op="output")[0].args[0]
    return {at: ends[at] for at, spec in enumerate(program.graph_signature.output_specs) if spec.kind in kinds}


def _is_given(node: Any) -> bool:
    """Whether it is a buffer or an input, or an alias of one."""
    while isinstance(node, Node) and (schema := getattr(node.target, "_schema", None)):
        if not schema.returns or schema.returns[0].alias_info is None:
            return False
        node = node.args[0]
    return isinstance(node, Node) and node.op == "placeholder"


def separate_results(before: ExportedProgram, after: ExportedProgram) -> None:
    written = list(_outputs(before, *_WRITTEN).values())
    pairs = zip(*(_outputs(each, OutputKind.USER_OUTPUT).values() for each in (before, after)), strict=True)
    own = [new for old, new in pairs if old not in written and not _is_given(old)]
    graph = after.graph_module.graph
    (output,) = graph.find_nodes(op="output")
    for place, node in _outputs(after, *_WRITTEN).items():
        if node in own:
            with graph.inserting_before(output):
                clone = graph.call_function(torch.ops.aten.clone.default, (node,))
            clone.meta.update(node.meta)
            output.args = (tuple(clone if at == place else end for at, end in enumerate(output.args[0])),)
            after.graph_signature.output_specs[place].arg = TensorArgument(clone.name)
            after.graph_module.recompile()


def patch() -> AbstractContextManager[None]:
    stock = exported_program._decompose_exported_program

    def decompose(program: ExportedProgram, *arguments: Any, **options: Any) -> ExportedProgram:
        separate_results(program, decomposed := stock(program, *arguments, **options))
        return decomposed

    return attribute(exported_program, "_decompose_exported_program", decompose)


class _Keeps(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.state = nn.Buffer(torch.zeros(2))

    def forward(self, x: Tensor) -> Tensor:
        self.state.copy_(new := x + self.state)
        return new


def has_fault() -> bool:
    module = torch.export.export(_Keeps(), (torch.ones(2),)).run_decompositions().module()
    return module(torch.ones(2)) is module.state


shim = Shim(
    name="kept-state",
    fault="a decomposed program returns its own buffer for a state that it also keeps",
    patch=patch,
    claims=[Claim("rnn/state/returned-*", "export-core")],
    has_fault=has_fault,
)
