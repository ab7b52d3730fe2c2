"""Dynamo as a tracer of loops.

It only simulates the program. So whatever goes amiss, the frame is traced afresh with that loop left alone.
"""

import operator
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NoReturn

import torch
from torch import SymInt, Tensor
from torch._dynamo import exc, variables
from torch._dynamo.variables.base import VariableTracker
from torch._dynamo.variables.builder import wrap_fx_proxy
from torch.fx import Node, Proxy

from conformance.shims.kernels.tracing import may_be_fixed
from conformance.shims.python_loops import bytecode, calls
from conformance.shims.python_loops.calls import Calls
from conformance.shims.python_loops.dynamo_objects import TRACED, StandIn, describe, roots
from conformance.shims.python_loops.rolling import turns
from conformance.shims.python_loops.sequences import Gathering, Model, Steps
from conformance.shims.python_loops.state import State
from conformance.shims.python_loops.tracer import (
    ENDS_EARLY,
    Left,
    Place,
    Tracer,
    Value,
    for_any_size,
    is_users,
    memory,
    note,
)


class DynamoTracer(Tracer):
    def __init__(self, root: Any) -> None:
        super().__init__(root.output.graph, root.output.shape_env)
        self.output, self.log = root.output, root.speculation_log
        self.left: set[Place] = vars(self.log).setdefault("loops_left", set())  # outlives a restart
        #: Each line that has made a stand-in, with the lines that made those that it used.
        self.sources: dict[Place, set[Place]] = {}
        self.abandoned: list[Place] = []
        self.loops = ExitStack()  # one that is given up in the middle of a turn still has its patches on
        self.breaks = False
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
        return self.node(value).meta.get("example_value") if isinstance(value, (*TRACED, Proxy)) else value

    def takes(self, size: Value) -> bool:
        return super().takes(size) and not (
            self.output.export and may_be_fixed(self.example(size)) and not torch.onnx.is_in_onnx_export()
        )

    def is_tensor(self, value: Value) -> bool:
        """Dynamo has a fake tensor for a NumPy array too, and for a subclass."""
        return type(value) is variables.TensorVariable and super().is_tensor(value)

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
        """`.data` has a version of its own. After a graph break, anything may be written."""
        nodes = self.graph.find_nodes(op="call_function", target=torch._C._autograd._get_data_attr)  # type: ignore[attr-defined]
        data = [node.meta["example_value"] for node in nodes]
        return tensor._version + self.breaks + sum(each._version for each in data if memory(each) == memory(tensor))

    def leave(self, place: Place, reason: Left) -> NoReturn:
        note(place, reason)
        self.left |= {place, *self.sources.get(place, ())}
        self.log.clear()
        raise exc.RestartAnalysis(restart_reason=f"python-loops: {reason}")

    def abandon(self, place: Place, steps: Steps) -> None:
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
        if name and is_ours and (stand_ins or any(isinstance(each, TRACED) for each in given)):
            plain = [
                each
                if isinstance(each, variables.BaseListVariable) and name in ("append", "insert")
                else self._plain(each)
                for each in given
            ]
            try:
                if name == "iter":
                    return self._loop(tx, place, plain[0], stand_ins)
                result = calls.attempt(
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
            return State(self, roots(tx, live), partial(describe, self.output.side_effects))

        self._record(place, stand_ins)
        iterator = self.variable(steps, place)
        iterator.values = self.loops.enter_context(closing(turns(self, place, steps, look)))
        return iterator
