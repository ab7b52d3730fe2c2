"""Evidence that a delegate of ExecuTorch took the RNN."""

import re
from collections.abc import Callable
from typing import Any

from .deferred import DeferredChecks
from .modules import on_indices, rnn_modules

_DELEGATE = "executorch_call_delegate"
# Operators that move, pick, make or convert values, or steer other nodes. Any other may be work.
_GLUE = re.compile(
    r"_?(alias|as_strided|cat|clone|clone_dim_order|constant_pad_nd|contiguous|copy|detach|diagonal|embedding|expand"
    r"|flip|gather|index|index_put|index_select|lift_fresh|masked_fill|narrow|permute|repeat|reshape|scatter|select"
    r"|slice|split|split_with_sizes|squeeze|stack|t|to|to_dim_order|transpose|unbind|unsafe_view|unsqueeze|view|where)"
    r"(_copy|_scatter|_)?|(new_)?(empty|full|ones|zeros)(_like|_strided)?|_empty_dim_order|fill_?|scalar_tensor|arange"
    r"|(de)?quantize_per_\w+|choose_qparams\w*|sym_\w+|_assert\w+|getitem|alloc|cond|map_impl|scan|while_loop"
)


class Delegate(DeferredChecks):
    """For `export_target(name, delegate.lower, evidence=delegate.evidence)`.

    `partitioner(**options)` makes a partitioner, or a list of them. `lowering` goes to `to_edge_transform_and_lower`.
    """

    def __init__(self, partitioner: Callable[..., Any], **lowering: Any) -> None:
        super().__init__()
        if not callable(partitioner) or (hasattr(partitioner, "partition") and not isinstance(partitioner, type)):
            raise TypeError(f"partitioner must be a function that makes one, not {type(partitioner).__name__}")
        self.partitioner, self.lowering = partitioner, lowering

    def lower(self, program: Any, example_inputs: Any, /, **options: Any) -> Callable[..., Any]:
        from executorch.exir import to_edge_transform_and_lower

        made = self.partitioner(**options)
        partitioners = list(made) if isinstance(made, list | tuple) else [made]
        edge = to_edge_transform_and_lower(program, partitioner=partitioners, **self.lowering)
        reason = outside_the_delegate(program, edge.exported_program())
        self._checks.append(lambda: reason)
        return load_in_executorch(edge)


def load_in_executorch(edge: Any) -> Callable[..., Any]:
    """An `EdgeProgramManager` in the runtime of this process, as a function of tensors."""
    from executorch.runtime import Runtime

    loaded = Runtime.get().load_program(edge.to_executorch().buffer)
    method = loaded.load_method("forward")
    return lambda *tensors, keep=loaded: method.execute([tensor.contiguous() for tensor in tensors])


def outside_the_delegate(program: Any, lowered: Any) -> str | None:
    """Why `lowered`, the partitioned edge program of the exported `program`, is a fallback, if it is.

    Arithmetic counts, unless it is known to lie outside the RNNs.
    """
    sources, nodes = _calls(program), _calls(lowered)
    rnns = rnn_modules((_module(node), _operator(node)) for node in sources)
    outside = {_module(node) for node in sources} - rnns - {None} if rnns else set()
    if left := sorted({_operator(node) for node in nodes if _is_work(node) and _module(node) not in outside}):
        return f"portable kernels ran the RNN's {', '.join(left)}, outside the delegate"
    return None if _DELEGATE in map(_operator, nodes) else "the program calls no delegate"


def _calls(program: Any) -> list[Any]:
    """Those in branches and loops too. What a delegate took is no submodule."""
    graphs = [module.graph for module in program.graph_module.modules() if hasattr(module, "graph")]
    return [node for graph in graphs for node in graph.nodes if node.op == "call_function"]


def _operator(node: Any) -> str:
    """`add`, for an edge operator's aten.add.Tensor, ATen's add.Tensor and Python's add."""
    return str(getattr(node.target, "__name__", node.target)).split(".")[-2:][0]


def _module(node: Any) -> str | None:
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    return stack[-1][0] if stack else None


def _is_work(node: Any) -> bool:
    if _operator(node) == _DELEGATE or _GLUE.fullmatch(_operator(node)):
        return False
    values = [other.meta.get("val") for other in (node, *node.all_input_nodes)]
    types = {str(value.dtype).removeprefix("torch.") for value in values if hasattr(value, "dtype")}
    on_sizes = not types and getattr(node.target, "__module__", "") in ("_operator", "math", "builtins")
    return not on_sizes and not on_indices(types)
