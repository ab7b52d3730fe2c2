"""Rolling in Dynamo, for `torch.compile` and a strict export.

Dynamo only simulates the program. So whatever goes amiss, the frame is traced afresh with that loop left alone.
"""

import dis
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NoReturn

import torch
from torch import SymInt, Tensor
from torch._dynamo import convert_frame, exc, variables
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.symbolic_convert import (
    InliningInstructionTranslator,
    InstructionTranslator,
    InstructionTranslatorBase,
)
from torch._dynamo.variables.base import VariableTracker
from torch._dynamo.variables.builder import wrap_fx_proxy
from torch.fx import Node, Proxy

from conformance.shims.kernels.tracing import may_be_fixed
from conformance.shims.mechanism.patching import attribute, together
from conformance.shims.python_loops import bytecode, indexing, sequences, shadows
from conformance.shims.python_loops.rolling import turns
from conformance.shims.python_loops.sequences import Calls, Gathering, Model, misuse
from conformance.shims.python_loops.state import Parts, State, describe_model
from conformance.shims.python_loops.tracer import (
    ENDS_EARLY,
    Left,
    Place,
    Tracer,
    Value,
    explained,
    for_any_size,
    is_users,
    note,
)

_FUNCTIONS = sequences.BUILTINS | sequences.TORCH
_OPERATORS = {operator.getitem: "getitem", operator.add: "add", operator.iadd: "iadd"}
_INDEXING = {operator.getitem: indexing.get_item, operator.setitem: indexing.set_item}
_KNOWN = (
    *(
        kind for name, kind in vars(variables.builtin).items() if name.endswith("BuiltinVariable")
    ),  # such as `list`'s own
    variables.PolyfilledFunctionVariable,
    variables.TorchInGraphFunctionVariable,
)
_TRANSLATORS = (InstructionTranslator, InliningInstructionTranslator)
_TRACED = (variables.TensorVariable, variables.SymNodeVariable)
_tracers: list["DynamoTracer"] = []


class StandIn(VariableTracker):
    """A model of `sequences`, or the iterator of a `for`. Every use that is not named here leaves the loop."""

    _nonvar_fields = {"tracer", "place", "model", "values", "former", *VariableTracker._nonvar_fields}  # noqa: RUF012
    tracer: "DynamoTracer"
    place: Place
    model: Model
    values: Iterator[Value] | None = None

    def leave(self, *arguments: Any, **options: Any) -> NoReturn:
        self.tracer.leave(self.place, Left(misuse(self.model)))

    def python_type(self) -> type:
        return self.model.kind

    def is_python_constant(self) -> bool:
        return False

    def bool_impl(self, tx: Any) -> Any:
        return variables.ConstantVariable.create(True) if isinstance(self.model, Gathering) else self.leave()

    def next_variable(self, tx: Any) -> Any:
        return self.leave() if self.values is None else self.tracer.variable(next(self.values), self.place)

    def var_getattr(self, tx: Any, name: str) -> Any:
        return variables.GetAttrVariable(self, name) if name in sequences.LIST_METHODS else self.leave()

    tp_getattro_impl = var_getattr  # the names of newer versions
    nb_bool_impl = bool_impl

    def call_method(self, tx: Any, name: str, arguments: Any, options: Any) -> Any:
        return self.tracer.attempt(name if name in sequences.LIST_METHODS else None, [self, *arguments], options)


for _name in dir(VariableTracker):
    _is_use = _name.endswith("_impl") or _name.startswith(
        ("sq_", "mp_", "call_", "reconstruct", "unpack_", "as_p", "get_id")
    )
    if _is_use and _name not in vars(StandIn):
        setattr(StandIn, _name, StandIn.leave)


class DynamoTracer(Tracer):
    def __init__(self, root: Any) -> None:
        super().__init__(root.output.graph, root.output.shape_env)
        self.output, self.log = root.output, root.speculation_log
        self.left: set[Place] = vars(self.log).setdefault("loops_left", set())  # outlives a restart
        #: Each line that has made a stand-in, with the lines that made those that it used.
        self.sources: dict[Place, set[Place]] = {}
        self.abandoned: list[Place] = []
        self.live: list[str] = []  # the variables that were last looked at

    def call(self, function: Callable[..., Any], *arguments: Value) -> Value:
        if not any(isinstance(each, VariableTracker | Proxy) for each in arguments):
            return function(*arguments)
        given = tuple(each.as_proxy() if isinstance(each, VariableTracker) else each for each in arguments)
        return self._plain(
            wrap_fx_proxy(
                self.output.current_tx, self.output.create_proxy("call_function", for_any_size(function), given, {})
            )
        )

    def example(self, value: Value) -> Any:
        return self.node(value).meta.get("example_value") if isinstance(value, (*_TRACED, Proxy)) else value

    def takes(self, size: Value) -> bool:
        return super().takes(size) and not (
            self.output.export and may_be_fixed(self.example(size)) and not torch.onnx.is_in_onnx_export()
        )

    def node(self, value: Value) -> Node:
        return (value if isinstance(value, Proxy) else value.as_proxy()).node

    def value(self, node: Node) -> Value:
        return Proxy(node, self.output.current_tracer)

    def begin_turn(self, index: SymInt) -> Value:
        proxy = self.output.create_proxy("call_function", operator.add, (index.node.hint, 0), {})
        return variables.SymNodeVariable.create(self.output.current_tx, proxy, index)

    def forget_turn(self) -> None:
        tx = self.output.current_tx
        for name in tx.symbolic_locals.keys() & set(tx.f_code.co_varnames) - {*self.live, *tx.f_code.co_cellvars}:
            del tx.symbolic_locals[name]

    def redirect(self, old: Value, new: Value) -> None:
        if old is not new:
            old.__dict__.update(vars(new))

    def disguise(self, held: Any, model: Any) -> None:
        if model is None:
            held.items = [self.variable(item, held.place) for item in held.model.items]
            held.__class__ = variables.ListVariable
        else:
            held.__class__, held.tracer, held.place, held.model = StandIn, self, self.running[-1], model
            vars(held).pop("items", None)

    def writes(self, tensor: Tensor) -> int:
        return tensor._version

    def leave(self, place: Place, reason: Left) -> NoReturn:
        note(place, reason)
        self.left |= {place, *self.sources.get(place, ())}
        self.log.clear()
        raise exc.RestartAnalysis(restart_reason=f"python-loops: {reason}")

    def abandon(self, place: Place, count: SymInt) -> None:
        self.abandoned.append(place)

    def finish(self) -> None:
        for place in self.running + self.abandoned:
            self.leave(place, Left(f"{ENDS_EARLY}, or it breaks the graph"))
        super().finish()

    def _plain(self, variable: Any) -> Any:
        variable = variable.realize()
        if isinstance(variable, StandIn):
            return variable.model
        if type(variable) in (variables.ListVariable, variables.TupleVariable, variables.SliceVariable):
            items = map(self._plain, variable.items)
            return slice(*items) if type(variable) is variables.SliceVariable else variable.python_type()(items)
        return variable.value if isinstance(variable, variables.ConstantVariable) else variable

    def variable(self, value: Any, place: Place) -> Any:
        if isinstance(value, Model):
            made = StandIn()
            made.tracer, made.place, made.model = self, place, value
            if isinstance(value, Gathering):
                value.held = made
            return made
        if isinstance(value, tuple):
            return variables.TupleVariable([self.variable(each, place) for each in value])
        return value if isinstance(value, VariableTracker) else variables.ConstantVariable.create(value)

    def attempt(self, name: str | None, arguments: list[Any], options: dict[str, Any]) -> Any:
        """The call's result, or None for one that is stock's to make."""
        tx = self.output.current_tx
        given = [each.realize() for each in (*arguments, *options.values())]
        stand_ins = [each for each in given if isinstance(each, StandIn)]
        place, result = Place(tx.f_code.co_filename, tx.lineno), NotImplemented
        is_ours = is_users(tx.f_globals.get("__name__")) and self.output.is_root_tracer() and place not in self.left
        if name and is_ours and (stand_ins or any(isinstance(each, _TRACED) for each in given)):
            plain = [
                each
                if isinstance(each, variables.BaseListVariable) and name in ("append", "insert")
                else self._plain(each)
                for each in given
            ]
            try:
                if name == "iter":
                    return self._loop(tx, place, plain[0], stand_ins)
                result = sequences.attempt(
                    self, place, name, plain[: len(arguments)], dict(zip(options, plain[len(arguments) :], strict=True))
                )
            except Left as reason:
                self.leave(stand_ins[0].place if stand_ins else place, reason)
        if result is NotImplemented:
            return stand_ins[0].leave() if stand_ins else None
        if stand_ins and result is stand_ins[0].model:
            return stand_ins[0]
        if isinstance(result, Model):
            self._record(place, stand_ins)
        return self.variable(result, place)

    def _record(self, place: Place, used: list[StandIn]) -> None:
        earlier = [source for each in used for source in (each.place, *self.sources.get(each.place, ()))]
        self.sources.setdefault(place, set()).update(earlier)

    def _loop(self, tx: Any, place: Place, source: Any, stand_ins: list[StandIn]) -> Any:
        head = tx.instructions[tx.instruction_pointer]
        is_loop = (tx.current_instruction.opname, head.opname) == ("GET_ITER", "FOR_ITER")
        if not (is_loop and (steps := Calls(self, place).steps(source)) and self.takes(steps.length)):
            return stand_ins[0].leave() if stand_ins else None
        heads = [id(each) for each in tx.instructions if each.opname == "FOR_ITER"]
        original = bytecode.loop_heads(tx.f_code)[heads.index(id(head))]
        bytecode.check_statement(tx.f_code, original)
        steps.used = steps.kind not in (range, list, tuple)
        live = bytecode.live_names(tx.f_code, original)

        def look() -> State:
            self.live = live
            return State(self, self._roots(tx, live), self._describe)

        self._record(place, stand_ins)
        iterator = self.variable(steps, place)
        iterator.values = turns(self, place, steps, look)
        return iterator

    def _roots(self, tx: Any, live: list[str]) -> Parts:
        """Dynamo knows of every change to an object from outside the frame."""
        effects = self.output.side_effects
        yield from ((name, tx.symbolic_locals[name].unwrap()) for name in live if name in tx.symbolic_locals)
        for each in effects.id_to_variable.values():
            if each.source is not None and effects.is_modified(each):
                yield re.sub(r"^[LG]\['(\w+)'\]", r"\1", each.source.name), each
        yield "a random number or a hook", (len(self.output.random_calls), len(effects.tensor_hooks))

    def _describe(self, thing: Any) -> tuple[Any, Parts]:
        if isinstance(thing, list | tuple):
            return tuple, [(f"[{at}]", _unwrapped(item)) for at, item in enumerate(thing)]
        if isinstance(thing, dict):
            return tuple(map(_key, thing)), [(f"[{_key(key)}]", _unwrapped(item)) for key, item in thing.items()]
        if not isinstance(thing, VariableTracker):
            return repr(thing) if isinstance(thing, int | float | str | None) else type(thing), ()
        if not thing.is_realized():
            source = getattr(vars(thing)["_cache"], "source", None)  # none if it is computed from what was given
            return (source, ()) if source is not None else self._describe(thing.realize())
        if isinstance(thing, StandIn):
            return describe_model(thing.model)
        if isinstance(thing, variables.LocalGeneratorObjectVariable):
            return object(), ()  # which equals no other
        if isinstance(thing, variables.BaseListVariable):
            is_own = type(thing) is variables.ListVariable and thing.source is None
            return list if is_own else type(thing), [(f"[{at}]", item.unwrap()) for at, item in enumerate(thing.items)]
        stored = self.output.side_effects.store_attr_mutations.get(thing, {})
        parts = [("" if name == "cell_contents" else f".{name}", each.unwrap()) for name, each in stored.items()]
        if isinstance(thing, _TRACED):
            return thing, parts
        if isinstance(thing, variables.ConstantVariable):
            return repr(thing.value), ()
        fields = {name: each for name, each in vars(thing).items() if name not in _BOOKKEEPING}
        if thing.source is not None:  # but for these, it is as it was outside
            fields = {
                name: each
                for name, each in fields.items()
                if name in ("items", "index", "_base_vt", "pre_existing_contents")
            }
        parts += [("" if name == "items" else f".{name}", _unwrapped(each)) for name, each in fields.items()]
        value = getattr(thing, "value", getattr(thing, "fn", None))
        return (
            type(thing),
            thing.source,
            id(value) if callable(value) and not isinstance(value, torch.nn.Module) else None,
        ), parts


_BOOKKEEPING = {
    "source",
    "source_location",
    "mutation_type",
    "value",
    "f_globals",
    "original_items",
    "should_reconstruct_all",
}


def _unwrapped(thing: Any) -> Any:
    return thing.unwrap() if isinstance(thing, VariableTracker) else thing


def _key(key: Any) -> str:
    key = getattr(key, "vt", key)
    return (
        repr(key.as_python_constant())
        if isinstance(key, VariableTracker) and key.is_python_constant()
        else str(key if isinstance(key, str) else id(key))
    )


def _call_function(stock: Any) -> Any:
    def call_function(tx: Any, fn: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        function, arguments, options = fn.realize(), args, kwargs
        name, given = None, arguments
        if isinstance(function, variables.GetAttrVariable) and function.name in sequences.TENSOR_METHODS:
            if isinstance(function.obj, variables.TensorVariable):
                name, given = function.name, [function.obj, *arguments]
        elif isinstance(function, _KNOWN):
            name = _FUNCTIONS.get(function.as_python_constant())
        if name and _tracers and (result := _tracers[-1].attempt(name, given, options)) is not None:
            return tx.push(result)
        return stock(tx, function, arguments, options)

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
            _tracers.pop()

    return run


def _compile_subgraph(stock: Any) -> Any:
    def compile_subgraph(output: Any, *arguments: Any, **options: Any) -> Any:
        if _tracers and _tracers[-1].output is output:
            _tracers[-1].finish()
        return stock(output, *arguments, **options)

    return compile_subgraph


def _compile(stock: Any, *arguments: Any, **options: Any) -> Any:
    with explained(), shadows.unshadowed():
        return stock(*arguments, **options)


def patch() -> AbstractContextManager[None]:
    return together(
        *(attribute(kind, "dispatch_table", _with_get_iter(kind.dispatch_table)) for kind in _TRANSLATORS),
        attribute(InstructionTranslatorBase, "call_function", _call_function(InstructionTranslatorBase.call_function)),
        attribute(variables.BuiltinVariable, "call_function", _operator(variables.BuiltinVariable.call_function)),
        attribute(InstructionTranslator, "run", _run(InstructionTranslator.run)),
        attribute(OutputGraph, "create_proxy", _create_proxy(OutputGraph.create_proxy)),
        attribute(OutputGraph, "compile_subgraph", _compile_subgraph(OutputGraph.compile_subgraph)),
        attribute(convert_frame, "compile_frame", partial(_compile, convert_frame.compile_frame)),
        attribute(convert_frame, "_compile", partial(_compile, convert_frame._compile)),
    )
