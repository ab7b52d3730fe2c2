"""What rolling a loop needs of a tracer. There are two: a non-strict export's, and Dynamo."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.autograd import forward_ad
from torch.fx import Graph, Node
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.symbolic_shapes import ShapeEnv, is_concrete_int
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

#: A tensor or a number as the tracer holds it, or a Python constant.
Value = Any
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "sympy", "mpmath", "optree", "typing_extensions"}
_SHIMS = "conformance.shims."
_notes: list[dict["Place", str]] = []


class Left(Exception):
    """Why a loop is left to stock PyTorch, in words that follow "because"."""


ENDS_EARLY = "it ends early, by `break`, `return` or an exception"


@dataclass(frozen=True)
class Place:
    file: str
    line: int


def is_users(module: object) -> bool:
    """Whether the module of this name may hold a model's code."""
    name = str(module)
    return name.partition(".")[0] not in _LIBRARIES and (
        name.startswith(f"{_SHIMS}usages") or not name.startswith((_SHIMS, "namedtuple_"))
    )


def is_dynamic(size: object) -> bool:
    return isinstance(size, SymInt) and size.node.has_hint() and not is_concrete_int(size)


def memory(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def args(node: Node) -> Any:
    """Its arguments, whose kinds the caller knows from its operator."""
    return node.args


def for_any_size(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps tracing from assuming that a size such as n - 1 is not 1. An exported program would then refuse n = 2."""

    def call(*arguments: Any, **options: Any) -> Any:
        with shape_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
            return function(*arguments, **options)

    call.__name__ = getattr(function, "__name__", "call")
    return call


def note(place: Place, reason: Left) -> None:
    line = f"{place.file}:{place.line}: python-loops cannot roll this loop over a dynamic size, because {reason}."
    for notes in _notes:
        notes.setdefault(place, line)


@contextmanager
def explained() -> Iterator[None]:
    """An error that ends a trace also says which loops were left, and why."""
    _notes.append(notes := dict[Place, str]())
    try:
        yield
    except Exception as error:
        if new := [line for line in notes.values() if line not in str(error)]:
            error.args = ("\n".join([*new, *map(str, error.args[:1])]), *error.args[1:])
        raise
    finally:
        _notes.pop()


class Tracer(ABC):
    def __init__(self, graph: Graph, shape_env: ShapeEnv) -> None:
        self.graph, self.shape_env = graph, shape_env
        self.running: list[Place] = []  # the loops that are being traced
        self.rolled: list[Place] = []
        self._watched: list[tuple[Place, Callable[[], bool]]] = []

    @abstractmethod
    def call(self, function: Callable[..., Any], *arguments: Value) -> Value:
        """Records a call. One that gives a tuple gives a list of values."""

    @abstractmethod
    def example(self, value: Value) -> Any:
        """Its fake tensor or symbolic number."""

    @abstractmethod
    def node(self, value: Value) -> Node: ...

    @abstractmethod
    def value(self, node: Node) -> Value:
        """Of a node from before the turn."""

    @abstractmethod
    def begin_turn(self, index: SymInt) -> Value:
        """Records a node that stands for the index. It computes the index of this one turn."""

    @abstractmethod
    def forget_turn(self) -> None:
        """Called once the turn's nodes are out of the graph."""

    @abstractmethod
    def redirect(self, old: Value, new: Value) -> None:
        """Whatever holds `old` has `new` from now on."""

    @abstractmethod
    def disguise(self, held: Any, model: Any) -> None:
        """Makes a list of the program act as `model`, for all that hold it. With None, it is a plain list again."""

    @abstractmethod
    def writes(self, tensor: Tensor) -> int:
        """A number that grows whenever its memory is written to."""

    @abstractmethod
    def leave(self, place: Place, reason: Left) -> None:
        """Either has the program traced afresh without rolling this loop, or returns for the loop to go on."""

    @abstractmethod
    def abandon(self, place: Place, steps: Any) -> None:
        """The program has left the loop before its end. This must not raise."""

    def takes(self, size: Value) -> bool:
        """Whether a loop over this size is one to roll. Not so up to another loop's index, which has no source."""
        is_transformed = torch._C._functorch.peek_interpreter_stack() is not None or forward_ad._current_level >= 0
        if is_transformed or not is_dynamic(size := self.example(size)):
            return False
        sources = [self.shape_env.var_to_sources.get(symbol, ()) for symbol in size.node.expr.free_symbols]
        return not any(source.is_ephemeral() for each in sources for source in each)

    def is_tensor(self, value: Value) -> bool:
        """A plain one."""
        x = self.example(value)
        return isinstance(x, Tensor) and x.layout == torch.strided and not is_traceable_wrapper_subclass(x)

    def unwritten(self, tensors: Iterable[Tensor]) -> Callable[[], bool]:
        """A test of whether nothing has written to them since this call."""
        counts = [(tensor, self.writes(tensor)) for tensor in tensors]
        return lambda: all(self.writes(tensor) == count for tensor, count in counts)

    def require(self, place: Place, unwritten: Callable[[], bool]) -> None:
        """Results of a scan share no memory. Where those of the loop did, nothing may write to them afterwards."""
        self._watched.append((place, unwritten))

    def refuse(self, place: Place, reason: Left) -> None:
        """For a loop that has already been rolled."""
        self.leave(place, reason)
        raise RuntimeError("A Python loop cannot be exported with a dynamic size.")

    def finish(self) -> None:
        for place, unwritten in self._watched:
            if not unwritten():
                self.refuse(place, Left("a result shares its memory with a tensor that is later written in place"))
