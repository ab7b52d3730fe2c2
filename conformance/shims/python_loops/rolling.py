"""Runs a loop under a tracer: the first turn as it is, the second with a symbol for its index, and the rest as a scan.

Every turn that is traced is one that the loop does make, in its order. So where the second turn cannot stand for the
rest, it stays in the graph, the third is tried, and after that the loop goes on as under stock PyTorch.
"""

from collections import Counter
from collections.abc import Callable, Generator

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import guard_float
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from conformance.shims.python_loops.index import Index
from conformance.shims.python_loops.scanning import Scan
from conformance.shims.python_loops.sequences import Gathering, Rows, Steps, alike
from conformance.shims.python_loops.state import State
from conformance.shims.python_loops.tracer import Left, Place, Tracer, Value, memory
from conformance.shims.python_loops.turn import check_calls, lower

_TRIES = 2


def turns(tracer: Tracer, place: Place, steps: Steps, look: Callable[[], State]) -> Generator[Value, None, None]:
    """What the `for` statement gets. `look` gives the state of the program at the head of the loop."""
    count, ranges = tracer.example(steps.length), dict(tracer.shape_env.var_to_range)
    reason, done = Left("the example makes fewer than two turns"), 0
    tracer.running.append(place)
    try:
        if count.node.hint >= 2 and count >= 1:
            start = earlier = look()
            older = set(tracer.graph.nodes)
            yield steps.at(0)
            done = 1
            while done <= _TRIES and done < count.node.hint and count >= done:
                state = look()
                turn = _Turn(tracer, place, Index(tracer.shape_env, done, count, ranges), state.grown_since(earlier))
                last_turn = set(tracer.graph.nodes) - older
                earlier, older, done = state, older | last_turn, done + 1
                try:
                    with turn.index.watched():
                        before = look() if turn.lists else state
                        yield steps.at(turn.number)
                        with disable_proxy_modes_tracing():
                            turn.plan(start, before, look(), last_turn)
                except Left as left:
                    reason = left
                else:
                    turn.roll(steps.length)
                    return
                finally:
                    turn.keep_unless_rolled()
    except GeneratorExit:
        tracer.abandon(place, steps)
        raise
    finally:
        tracer.running.remove(place)
    tracer.leave(place, reason)
    yield from map(steps.at, range(done, steps.fixed_length()))


class _Turn:
    def __init__(self, tracer: Tracer, place: Place, index: Index, lists: list[Gathering]) -> None:
        self.tracer, self.place, self.index, self.rolled = tracer, place, index, False
        self.lists = [each for each in lists if all(map(tracer.is_tensor, each.earlier))]
        self.others = len(lists) - len(self.lists)
        for each in self.lists:
            tracer.disguise(each.held, each)
        self.number = tracer.begin_turn(index.number)
        self.head = tracer.node(self.number)

    def _recorded(self) -> list[Node]:
        """Its nodes. Weights, and sizes of earlier tensors, are recorded on their first use, and are not its own."""
        own, node = {self.head: None}, self.head.next
        while node.op != "root":
            is_number = isinstance(node.meta.get("example_value", node.meta.get("val")), torch.SymInt | torch.SymFloat)
            from_before = (
                is_number and not any(each in own for each in node.all_input_nodes) and "item" not in node.name
            )
            if node.op not in ("placeholder", "get_attr") and not from_before:
                own[node] = None
            node = node.next
        return list(own)[1:]

    def _carried(self, start: State, before: State, after: State) -> list[tuple[Value, Value]]:
        """Each tensor that a turn hands to the next, as it came and as it left."""
        example = self.tracer.example
        changes = after.changes_since(before)
        pairs = [(path, old.value, new.value) for path, (old, new) in changes.items()]
        for each in self.lists:
            if len(each.added) != 1 or not self.tracer.is_tensor(each.added[0]):
                raise Left("it does not add exactly one tensor a turn to a list")
            if not all(alike(example(item), example(each.added[0])) for item in each.earlier):
                raise Left("the tensors in a list differ in shape or dtype")
            if any(member.was_read for member in each.family):
                pairs.append(("a list's last item", each.earlier[-1], each.added[0]))
        # The turn's graph must tell a carried tensor from any other, and nothing else may hold what is redirected.
        fixed = [held.example for held in start.traced.values()]
        fixed += [held.example for path, held in before.traced.items() if path not in changes]
        fixed += [
            node.meta.get("example_value") for node in self.tracer.graph.nodes if node.op in ("placeholder", "get_attr")
        ]
        links = {(id(example(old)), id(example(new))): (old, new) for _, old, new in pairs}
        olds, news = (Counter(link[side] for link in links) for side in (0, 1))
        for path, old, new in pairs:
            if (
                olds[id(example(old))] > 1
                or news[id(example(new))] > 1
                or any(x is example(old) or x is example(new) for x in fixed)
            ):
                raise Left(f"`{path}` is the same tensor as another in some turns only")
        return list(links.values())

    def plan(self, start: State, before: State, after: State, last_turn: set[Node]) -> None:
        """Raises unless the turn stands for all later ones. Changes nothing."""
        tracer, example = self.tracer, self.tracer.example
        if self.index.decides:
            raise Left("its index decides a branch, or is used as a Python number")
        self.lists = [each.family[-1] for each in self.lists]
        if any(member.was_settled or len(each.ends) > 1 for each in self.lists for member in each.family):
            raise Left("it reads more of a growing list than its last item")
        if self.others:
            raise Left("it adds something other than tensors to a list")
        self.states, self.carried, self.nodes = (before, after), self._carried(start, before, after), self._recorded()
        check_calls(self.nodes)
        self.results = [*(new for _, new in self.carried), *(each.added[0] for each in self.lists)]
        ends, own = [tracer.node(value) for value in self.results], {self.head, *self.nodes}
        operands = {id(example(old)): old for old, _ in self.carried}
        outside = [
            node for node in [*(each for node in self.nodes for each in node.all_input_nodes), *ends] if node not in own
        ]
        values = {node: tracer.value(node) for node in outside}
        in_sight = {id(held.example) for held in before.traced.values()} | set(operands)
        for node, value in values.items():
            is_new = node in last_turn and node.op.startswith("call") and isinstance(example(value), Tensor)
            if is_new and id(example(value)) not in in_sight:
                raise Left("it uses a tensor that another turn made, and keeps it where the shim cannot look")
            operands.setdefault(id(example(value)), value)
        self.operands, examples = list(operands.values()), [example(value) for value in operands.values()]
        if not all(tracer.is_tensor(new) for new in self.results) or not all(
            isinstance(x, Tensor | torch.SymInt | torch.SymFloat) and not is_traceable_wrapper_subclass(x)
            for x in examples
        ):
            raise Left("it uses a tensor subclass, or an object that is no tensor")
        if not self.results and not self.nodes:
            raise Left("it computes nothing")
        inputs = {node: list(operands).index(id(example(value))) for node, value in values.items()}
        examples = [guard_float(x) if isinstance(x, torch.SymFloat) else x for x in examples]
        module = lower(
            self.nodes,
            inputs | {self.head: len(examples)},
            [*examples, self.index.number],
            len(self.carried),
            ends,
            self.index,
        )
        self.scan = Scan(module, len(self.carried), len(ends), self.index)
        written = [examples[self.scan.inputs.index(node)] for node in self.scan.written]
        if self.index.decides:
            raise Left("an operator takes its index as a Python number")
        if any(getattr(x, "constant", None) is not None for x in (*examples[: len(self.carried)], *written)):
            raise Left("it counts in a tensor, whose value Python can read")
        tensors = [x for x in examples if isinstance(x, Tensor)] + [example(value) for value in self.results]
        if any(sum(memory(x) == memory(each) for each in tensors) > 1 for x in written):
            raise Left("it writes in place to a tensor that it also holds in another way")
        self.tensors = tensors

    def roll(self, count: Value) -> None:
        tracer, example = self.tracer, self.tracer.example
        finals = [example(new) for _, new in self.carried]
        sharing = [x for x in finals if _is_shared(x, self.tensors[: -len(self.lists) or None])]
        # If the scan makes no turn, its results are what it was given.
        before, after = self.states
        held = {id(each.example): each.example for each in before.traced.values() if isinstance(each.example, Tensor)}
        given = [*held.values(), *(example(item) for each in self.lists for item in each.earlier)]
        idle = {id(example(new)): example(old) for old, new in self.carried if _is_shared(example(old), given)}
        for node in reversed([self.head, *self.nodes]):
            tracer.graph.erase_node(node)
        tracer.forget_turn()
        self.rolled, scan = True, self.scan
        tracer.rolled.append(self.place)
        results = tracer.call(scan.run, count, *self.operands)
        new = {id(x): result for x, result in zip(finals, results, strict=False)}
        for each, rows in zip(self.lists, results[len(finals) :], strict=True):
            sources = [example(item) for item in (*each.earlier, *each.added)]
            sources += [example(new[id(x)]) for x in finals if any(memory(x) == memory(item) for item in sources)]
            tensor = tracer.call(_all_rows, rows, scan.first, 0 in each.ends, *each.earlier)
            tracer.disguise(each.held, Rows(tracer, self.place, tensor, list, tracer.unwritten(sources)))
        ends = (example(new[key]) for key in (*map(id, sharing), *idle))
        tracer.require(self.place, tracer.unwritten([*sharing, *idle.values(), *ends]))
        for path, last in after.traced.items():
            tracer.redirect(last.value, new.get(id(last.example), before.traced[path].value))

    def keep_unless_rolled(self) -> None:
        if self.rolled:
            return
        self.index.keep_turn()
        for member in (member for each in self.lists for member in each.family):
            self.tracer.disguise(member.held, None)


def _is_shared(x: Tensor, among: list[Tensor]) -> bool:
    """`among` has `x` itself too."""
    return sum(memory(x) == memory(each) for each in among) > 1


def _all_rows(rows: Tensor, idle: int, in_front: bool, *earlier: Tensor) -> Tensor:
    """What a list held before the scan, and then the rows of the turns that were not idle."""
    order = torch.arange(len(earlier) + rows.shape[0] - idle, device=rows.device)
    order = torch.where(order < len(earlier), order, order + idle)
    return torch.cat([torch.stack(earlier), rows]).index_select(0, order.flip(0) if in_front else order)
