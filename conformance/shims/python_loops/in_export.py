"""Rolling in a non-strict export, which runs the model's real Python on fake tensors."""

import operator
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import SymInt, Tensor, nn
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler
from torch._guards import detect_fake_mode
from torch._higher_order_ops.scan import scan_op
from torch.export import ExportedProgram, _trace, exported_program
from torch.fx import GraphModule, Node
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree as pytree

from conformance.shims.kernels.tracing import may_be_fixed
from conformance.shims.mechanism.patching import attribute, together
from conformance.shims.python_loops import bytecode, calls, indexing, python_objects, shadows
from conformance.shims.python_loops.calls import Calls
from conformance.shims.python_loops.rolling import turns
from conformance.shims.python_loops.sequences import Gathering, Model, Rows, Steps, misuse
from conformance.shims.python_loops.stand_ins import (
    Core,
    ListStandIn,
    OtherStandIn,
    StandIn,
    TupleStandIn,
    core_of,
    real,
    set_class,
)
from conformance.shims.python_loops.state import State, describe_model
from conformance.shims.python_loops.tracer import (
    ENDS_EARLY,
    Left,
    Place,
    Tracer,
    Value,
    args,
    explained,
    for_any_size,
    is_dynamic,
    is_users,
    memory,
    note,
)

_FUNCTIONS = calls.TORCH | {getattr(Tensor, name): name for name in calls.TENSOR_METHODS}
_GRADIENTS = {torch.autograd.grad, torch.autograd.backward, Tensor.backward}
_INDEXING: dict[Any, Callable[..., Any]] = {
    Tensor.__getitem__: indexing.get_item,
    Tensor.__setitem__: indexing.set_item,
}


def _users_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and not is_users(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame


def _place(frame: FrameType) -> Place:
    return Place(frame.f_code.co_filename, frame.f_lineno)


class ExportTracer(Tracer):
    def __init__(self, model: nn.Module, recorder: Any, shape_env: Any) -> None:
        super().__init__(recorder.graph, shape_env)
        self.model, self.recorder = model, recorder
        self.lists: dict[int, tuple[Any, list[Any]]] = {}  # each that was disguised, with what it held until then

    def call(self, function: Callable[..., Any], *arguments: Value) -> Value:
        return for_any_size(function)(*arguments)

    def example(self, value: Value) -> Any:
        return value

    def takes(self, size: Value) -> bool:
        """Not `Dim.AUTO`, which stock PyTorch fixes, so that the program has every derivative."""
        return super().takes(size) and (torch.onnx.is_in_onnx_export() or not may_be_fixed(size))

    def node(self, value: Value) -> Node:
        if isinstance(value, Tensor) and value not in self.recorder.tensor_tracker:
            raise Left("it hands on a tensor that is not traced")
        return self.recorder.unwrap_proxy(value).node

    def value(self, node: Node) -> Value:
        if node.op == "get_attr" and node not in self._tensors:
            return operator.attrgetter(str(node.target))(self.recorder.root)
        return self._tensors.get(node, node.meta.get("val"))

    def begin_turn(self, index: SymInt) -> Value:
        recorder = self.recorder
        slots = list(recorder.tensor_tracker.items())
        self._saved = slots, dict(recorder.symnode_tracker.sym_node_dict), dict(recorder.sympy_expr_tracker)
        self._tensors = {slot.proxy.node: tensor for tensor, slot in slots}
        proxy = recorder.create_proxy("call_function", operator.add, (index.node.hint, 0), {})
        return proxy_tensor.track_tensor_tree(index, proxy, constant=None, tracer=recorder)

    def forget_turn(self) -> None:
        recorder = self.recorder
        tables = recorder.tensor_tracker, recorder.symnode_tracker.sym_node_dict, recorder.sympy_expr_tracker
        for table, saved in zip(tables, self._saved, strict=True):
            table.clear()
            table.update(saved)
        for node in self.graph.find_nodes(op="get_attr"):
            if not node.users and node not in self._tensors:
                self.graph.erase_node(node)

    def redirect(self, old: Value, new: Value) -> None:
        if isinstance(old, Tensor) and old is not new:
            self.recorder.tensor_tracker.pop(old, None)
            proxy_tensor.track_tensor(old, self.recorder.unwrap_proxy(new), constant=None, tracer=self.recorder)
            for module in self.model.modules():  # The export has noted the node that a buffer was assigned.
                for name in [name for name, buffer in module._buffers.items() if buffer is old]:
                    setattr(module, name, old)

    def disguise(self, held: Any, model: Any) -> None:
        if model is None:
            if isinstance(held, ListStandIn):
                held_items = core_of(held).model.items  # type: ignore[union-attr]
                set_class(held, list)
                held[:] = held_items
            return
        if isinstance(model, Gathering):
            model.held = held
        self.lists.setdefault(id(held), (held, list.copy(held)))
        set_class(held, list)
        held[:] = [Core(self, model)]
        set_class(held, ListStandIn)

    def writes(self, tensor: Tensor) -> int:
        """From the graph, since under `inference_mode` a tensor has no version."""
        count = 0
        for node in self.graph.nodes:
            if (schema := getattr(node.target, "_schema", None)) and schema.is_mutable:
                given = dict(zip((each.name for each in schema.arguments), node.args, strict=False)) | node.kwargs
                targets = [given.get(each.name) for each in schema.arguments if each.is_write]
                values = pytree.tree_leaves(
                    [each.meta.get("val") for each in pytree.tree_leaves([node, targets]) if each]
                )
                count += any(isinstance(x, Tensor) and memory(x) == memory(tensor) for x in values)
        return count

    def leave(self, place: Place, reason: Left) -> None:
        note(place, reason)

    def abandon(self, place: Place, steps: Steps) -> None:
        note(place, Left(ENDS_EARLY))
        steps.fixed_length()

    def attempt(self, name: str | None, arguments: Any, options: dict[str, Any], stock: Callable[..., Any]) -> Any:
        """A call that may make or use a stand-in."""

        def model(thing: Any) -> Any:
            return core_of(thing).model if isinstance(thing, StandIn) and core_of(thing).real is None else thing

        models, result = list(map(model, arguments)), NotImplemented
        if name:
            try:
                result = calls.attempt(
                    self, _place(_users_frame()), name, models, {key: model(each) for key, each in options.items()}
                )
            except Left as reason:
                note(_place(_users_frame()), reason)
        if result is NotImplemented:
            return stock(*map(real, arguments), **{key: real(each) for key, each in options.items()})
        if not isinstance(result, Model):
            return result
        if models and result is models[0]:
            return arguments[0]
        if result.kind is list:
            self.disguise(held := list[Any](), result)
            return held
        return TupleStandIn([Core(self, result)]) if result.kind is tuple else OtherStandIn(Core(self, result))

    def settle(self, stand_in: Any) -> Any:
        """The real thing."""
        core = core_of(stand_in)
        if core.real is None:
            model: Any = core.model
            if isinstance(model, Gathering):
                model.was_settled, items = True, model.items
            else:
                note(model.place if isinstance(model, Rows) else _place(_users_frame()), Left(misuse(model)))
                if getattr(model, "used", False):
                    self.refuse(_place(_users_frame()), Left("an earlier loop has taken from its iterator"))
                length = model.fixed_length() if isinstance(model, Steps) else model.length
                items = [model.at(at) for at in range(length)]
            if isinstance(stand_in, list):
                set_class(stand_in, list)
                stand_in[:] = items
                return stand_in
            if model.kind is range:
                core.real = range(model.at(0), model.at(model.length), int(model.at(1) - model.at(0)))
            else:
                core.real = tuple(items) if model.kind is tuple else iter(items)
        return core.real

    def iterate(self, stand_in: Any, frame: FrameType) -> Iterator[Any]:
        if frame.f_code is Tensor.__iter__.__code__ and frame.f_back:
            frame = frame.f_back
        core, code, place = core_of(stand_in), frame.f_code, _place(frame)
        this, head = bytecode.current(code, frame.f_lasti)[:2]
        is_loop = (this.opname, head.opname) == ("GET_ITER", "FOR_ITER") and core.real is None
        if not (is_loop and (steps := Calls(self, place).steps(core.model)) and self.takes(steps.length)):
            return iter(real(stand_in))
        try:
            bytecode.check_statement(code, head)
            python_objects.check_profiler()
        except Left as reason:
            note(place, reason)
            return iter(real(stand_in))
        steps.used = steps.kind not in (range, list, tuple)
        shadows.shadow(frame.f_globals)
        reach = python_objects.Reach(frame, bytecode.live_names(code, head))
        return _recorded(turns(self, place, steps, lambda: State(self, reach.roots(), _describe)), reach, self, place)


def _recorded(
    values: Generator[Value, None, None], reach: python_objects.Reach, tracer: Tracer, place: Place
) -> Iterator[Value]:
    with closing(values):
        for value in values:
            with ExitStack() as stack:
                if place in tracer.running:
                    stack.enter_context(together(reach.recording(), shadows.numbers_as_ints()))
                yield value


def _describe(thing: Any) -> Any:
    return describe_model(core_of(thing).model) if issubclass(type(thing), StandIn) else python_objects.describe(thing)


def _torch_function(tracer: ExportTracer, stock: Any) -> Any:
    def handle(mode: Any, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return stock(mode, function, types, arguments, options)
        if function in _INDEXING and tracer.running and indexing.is_symbolic(arguments[1]):
            with mode:
                return _INDEXING[function](*arguments)
        if function in _GRADIENTS and (loops := tracer.running + tracer.rolled):  # which would follow the traced turns
            tracer.refuse(loops[0], Left("the model takes a gradient in it or after it"))
        name = _FUNCTIONS.get(function)
        if name is None and Core not in types:
            return stock(mode, function, types, arguments, options)
        others = tuple(kind for kind in types if kind is not Core)
        return tracer.attempt(
            name, arguments, options or {}, lambda *given, **named: stock(mode, function, others, given, named)
        )

    return handle


def _is_sequence(thing: Any) -> bool:
    return type(thing) in (ListStandIn, TupleStandIn)


def _node_type(stock: Any) -> Any:
    """As a leaf, a stand-in would be passed over by `tree_map_only` and the like. In a `cond`, Dynamo traces this."""
    return lambda thing: thing.__class__ if _is_sequence(thing) else stock(thing)


@contextmanager
def _rolling(model: nn.Module) -> Iterator[None]:
    """From the start of the model's `forward` to its end."""
    tracer: ExportTracer | None = None
    depth = 0  # it may call itself

    def begin(*_: Any) -> None:
        nonlocal tracer, depth
        shape_env: Any = detect_fake_mode().shape_env  # type: ignore[union-attr]
        if (depth := depth + 1) == 1 and shape_env.var_to_range:
            tracer = ExportTracer(model, proxy_tensor.get_proxy_mode().tracer, shape_env)  # type: ignore[union-attr]
            handler = _torch_function(tracer, _NonStrictTorchFunctionHandler.__torch_function__)
            stack.enter_context(attribute(_NonStrictTorchFunctionHandler, "__torch_function__", handler))
            stack.enter_context(attribute(pytree, "_get_node_type", _node_type(pytree._get_node_type)))
            stack.enter_context(shadows.shadowed(tracer, model))

    def end(_: nn.Module, arguments: Any, results: Any) -> Any:
        nonlocal depth
        if not (depth := depth - 1) and tracer:
            if any(map(_is_sequence, pytree.tree_leaves(results, _is_sequence))):
                results = pytree.tree_map(real, results)
            stack.close()
            tracer.finish()
        return results

    with ExitStack() as stack, model.register_forward_pre_hook(begin, prepend=True), model.register_forward_hook(end):
        try:
            yield
        finally:
            for held, items in tracer.lists.values() if tracer else ():
                if isinstance(held, ListStandIn):
                    set_class(held, list)
                    held[:] = items


def _traced(stock: Any, model: nn.Module, *arguments: Any, **options: Any) -> Any:
    if isinstance(model, GraphModule | torch.jit.ScriptModule):
        return stock(model, *arguments, **options)
    with explained(), _rolling(model):
        return stock(model, *arguments, **options)


def _decomposed(stock: Any, program: ExportedProgram, *arguments: Any, **options: Any) -> Any:
    """Decomposing traces afresh, and would assume that a scan of n - 1 or n // 2 turns makes more than one."""
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, GraphModule)]
    scanned = [args(node)[2][0] for graph in graphs for node in graph.find_nodes(op="call_function", target=scan_op)]
    lengths = [node.meta["val"].shape[0] for node in scanned if "val" in node.meta]
    is_derived = any(is_dynamic(length) and not length.node.expr.is_Symbol for length in lengths)
    return (for_any_size(stock) if is_derived else stock)(program, *arguments, **options)


def patch() -> AbstractContextManager[None]:
    decomposed = partial(_decomposed, exported_program._decompose_exported_program)
    return together(
        attribute(exported_program, "_decompose_exported_program", decomposed),
        attribute(_trace, "_export_to_aten_ir_make_fx", partial(_traced, _trace._export_to_aten_ir_make_fx)),
        attribute(_trace, "_export", explained()(_trace._export)),
    )
