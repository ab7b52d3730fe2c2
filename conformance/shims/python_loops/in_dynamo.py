"""Where Dynamo hands a loop to `DynamoTracer`, in `torch.compile` and a strict export."""

import dis
import operator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import convert_frame, exc, variables
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.symbolic_convert import (
    InliningInstructionTranslator,
    InstructionTranslator,
    InstructionTranslatorBase,
)

from conformance.shims.mechanism.patching import attribute, together
from conformance.shims.python_loops import calls, indexing
from conformance.shims.python_loops.dynamo_objects import StandIn
from conformance.shims.python_loops.dynamo_tracer import DynamoTracer
from conformance.shims.python_loops.tracer import Left, explained

_FUNCTIONS = calls.BUILTINS | calls.TORCH
_OPERATORS = {operator.getitem: "getitem", operator.add: "add", operator.iadd: "iadd"}
_INDEXING = {operator.getitem: indexing.get_item, operator.setitem: indexing.set_item}
_KNOWN = (  # Some built-ins, such as `list`, have a class of their own.
    *(kind for name, kind in vars(variables.builtin).items() if name.endswith("BuiltinVariable")),
    variables.PolyfilledFunctionVariable,
    variables.TorchInGraphFunctionVariable,
)
_TRANSLATORS = (InstructionTranslator, InliningInstructionTranslator)
_tracers: list[DynamoTracer] = []


def _call_function(stock: Any) -> Any:
    def call_function(tx: Any, fn: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        function, name, given = fn.realize(), None, args
        if isinstance(function, variables.GetAttrVariable) and function.name in calls.TENSOR_METHODS:
            if isinstance(function.obj, variables.TensorVariable):
                name, given = function.name, [function.obj, *args]
        elif isinstance(function, _KNOWN):
            name = _FUNCTIONS.get(function.as_python_constant())
        if name and _tracers and (result := _tracers[-1].attempt(name, given, kwargs)) is not None:
            return tx.push(result)
        return stock(tx, function, args, kwargs)

    return call_function


def _with_get_iter(table: list[Any]) -> list[Any]:
    """A translator's methods by opcode."""
    stock = table[dis.opmap["GET_ITER"]]

    def get_iter(tx: Any, instruction: Any) -> None:
        if _tracers and (iterator := _tracers[-1].attempt("iter", [tx.stack[-1]], {})) is not None:
            tx.stack[-1] = iterator
        else:
            stock(tx, instruction)

    return [get_iter if method is stock else method for method in table]


def _operator(stock: Any) -> Any:
    def call_function(function: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        if function.fn in _OPERATORS and any(type(each) is StandIn for each in args):
            return _tracers[-1].attempt(_OPERATORS[function.fn], list(args), kwargs)
        return stock(function, tx, args, kwargs)

    return call_function


def _create_proxy(stock: Any) -> Any:
    def create_proxy(output: Any, kind: str, target: Any, args: Any, *others: Any, **options: Any) -> Any:
        if _tracers and _tracers[-1].running and target in (operator.getitem, operator.setitem):
            x, key = torch.fx.node.map_aggregate(tuple(args[:2]), _tracers[-1].example)
            target = _INDEXING[target] if isinstance(x, Tensor) and indexing.is_symbolic(key) else target
        return stock(output, kind, target, args, *others, **options)

    return create_proxy


def _gist(error: Exception) -> str:
    """Dynamo's first line says little, and its second ends with the cause."""
    first, second, *_ = [*str(error).splitlines(), "", ""]
    return second.rpartition("): got ")[2] if "): got " in second else second if first.endswith(":") else first


def _run(stock: Any) -> Any:
    def run(root: Any) -> None:
        _tracers.append(tracer := DynamoTracer(root))
        try:
            stock(root)
        except Exception as error:
            is_restart = isinstance(error, exc.RestartAnalysis)
            if str(getattr(error, "restart_reason", "")).startswith("python-loops"):
                raise
            for place in (tracer.running + tracer.abandoned) or ([] if is_restart else tracer.sources):
                tracer.leave(
                    place,
                    Left(
                        "it breaks the graph" if is_restart else f"that raises {type(error).__name__}: {_gist(error)}"
                    ),
                )
            raise
        finally:
            _tracers.pop().loops.close()

    return run


def _compile_subgraph(stock: Any) -> Any:
    def compile_subgraph(output: Any, tx: Any, reason: Any, *others: Any, **options: Any) -> Any:
        if _tracers and _tracers[-1].output is output:
            _tracers[-1].breaks = reason.graph_break
            _tracers[-1].finish()
        return stock(output, tx, reason, *others, **options)

    return compile_subgraph


def patch() -> AbstractContextManager[None]:
    return together(
        *(attribute(kind, "dispatch_table", _with_get_iter(kind.dispatch_table)) for kind in _TRANSLATORS),
        attribute(InstructionTranslatorBase, "call_function", _call_function(InstructionTranslatorBase.call_function)),
        attribute(variables.BuiltinVariable, "call_function", _operator(variables.BuiltinVariable.call_function)),
        attribute(InstructionTranslator, "run", _run(InstructionTranslator.run)),
        attribute(OutputGraph, "create_proxy", _create_proxy(OutputGraph.create_proxy)),
        attribute(OutputGraph, "compile_subgraph", _compile_subgraph(OutputGraph.compile_subgraph)),
        attribute(convert_frame, "compile_frame", explained()(convert_frame.compile_frame)),
        attribute(convert_frame, "_compile", explained()(convert_frame._compile)),
    )
